//! Probes: to meet a node before its first batch, and to look for its return once it is down.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use futures::future::select_all;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::health::Health;
use super::script::{Form, Reply, SOURCE, Script};
use super::server_clock::ServerClock;
use super::transport::failure::{Failure, Remedy};
use super::transport::{Grouping, Node, Transport};
use crate::error::{Code, Error};
use crate::key::Key;
use crate::tasks::Spawner;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);
/// An unanswered probe is left running beside the next, since the link may just be slow.
const PAUSE_AFTER_SILENCE: Duration = Duration::from_millis(500);
const MOST_PROBES_OUT: usize = 8;

pub struct Monitor {
    pub transport: Rc<dyn Transport>,
    pub script: Script,
    pub health: RefCell<Health>,
    pub spawner: Spawner,
    spare_key: Key,
    greetings: RefCell<AHashMap<Node, Rc<Mutex<()>>>>,
}

impl Monitor {
    pub fn new(
        transport: Rc<dyn Transport>,
        script: Script,
        spare_key: &str,
        spawner: Spawner,
    ) -> Rc<Self> {
        let (health, greetings) = Default::default();
        Rc::new(Self { transport, script, health, spawner, spare_key: spare_key.into(), greetings })
    }

    /// Connects ahead of the first call. A server that only keeps quiet is left for a call to find.
    pub fn warm_up(self: &Rc<Self>) {
        let monitor = self.clone();
        self.spawner.spawn(async move {
            let (key, node) = (&monitor.spare_key, monitor.transport.node_of(&monitor.spare_key));
            match timeout(PAUSE_AFTER_SILENCE * 10, monitor.greet(&node, key)).await {
                Ok(Err(Failure { error, remedy: Remedy::None, .. })) => {
                    monitor.mark_down(&node, key, &error)
                }
                Ok(_) => {}
                Err(_) => monitor.transport.clone().suspect(key),
            }
        });
    }

    /// Returns the node's clock. The first to ask probes it, which loads the script too.
    pub async fn greet(&self, node: &Node, key: &Key) -> Result<ServerClock, Failure> {
        let known = || {
            let health = self.health.borrow();
            let outage = health.outage(|| node.clone());
            outage.map(|error| Err(error.into())).or_else(|| health.clock(node).map(Ok))
        };
        if let Some(known) = known() {
            return known;
        }
        let gate = self.greetings.borrow_mut().entry(node.clone()).or_default().clone();
        let _turn = gate.lock().await;
        if known().is_none() {
            self.probe(self.probe_key(key), node.clone()).await?;
        }
        known().unwrap_or_else(|| Err(Failure::malformed()))
    }

    /// From now until a probe passes, the node's calls fail at once.
    pub fn mark_down(self: &Rc<Self>, node: &Node, key: &Key, error: &Error) {
        let mut health = self.health.borrow_mut();
        if health.outage(|| node.clone()).is_none() {
            health.mark_down(node, error.clone());
            let silent = error.code == Code::Timeout;
            self.spawner.spawn(self.clone().await_return(
                node.clone(),
                self.probe_key(key),
                silent,
            ));
        }
    }

    /// Only a key of its own leads to a cluster node.
    fn probe_key(&self, key: &Key) -> Key {
        match self.transport.grouping() {
            Grouping::Any => self.spare_key.clone(),
            _ => key.clone(),
        }
    }

    async fn await_return(self: Rc<Self>, node: Node, key: Key, mut silent: bool) {
        let (since, mut probes) = (Instant::now(), VecDeque::new());
        loop {
            if silent {
                self.transport.clone().suspect(&key);
            } else {
                sleep(PAUSE_AFTER_REFUSAL).await;
            }
            // After a failover the key leads to another node, which ends this one's outage too.
            probes.push_front(Box::pin(self.probe(key.clone(), self.transport.node_of(&key))));
            probes.truncate(MOST_PROBES_OUT);
            let pause = match self.transport.hoards_commands() {
                true => PAUSE_AFTER_SILENCE.max(since.elapsed() / 16),
                false => PAUSE_AFTER_SILENCE,
            };
            let finished = timeout(pause, select_all(&mut probes)).await;
            let finished = finished.ok().map(|(outcome, index, _)| (outcome, index));
            silent = finished.is_none();
            match finished {
                Some((Ok(()), _)) => return self.health.borrow_mut().mark_up(&node),
                Some((Err(failure), index)) => {
                    probes.remove(index);
                    self.health.borrow_mut().mark_down(&node, failure.error);
                }
                None => {}
            }
        }
    }

    async fn probe(&self, key: Key, node: Node) -> Result<(), Failure> {
        let run =
            async |form| self.transport.clone().run(&key, &self.script.probe(form, &key)).await;
        let sent = Instant::now();
        let reply = match run(Form::Sha).await {
            Err(Failure { remedy: Remedy::SendSource, .. }) => run(Form::Source(SOURCE)).await?,
            other => other?,
        };
        let reply = Reply::parse(reply, 1)?;
        let facts = reply.facts().inspect_err(|failure| self.note_failure(&key, failure))?;
        if facts.is_cluster {
            self.transport.clone().found_cluster();
        }
        let mut health = self.health.borrow_mut();
        health.observe_clock(&node, reply.now, sent);
        if let Some(policy) = facts.eviction_policy {
            health.note_eviction(policy);
        }
        Ok(())
    }

    /// A primary that became a replica says so inside the script's reply.
    pub fn note_failure(&self, key: &str, failure: &Failure) {
        if failure.error.code == Code::ReadOnly {
            self.transport.clone().demoted(key);
        }
    }
}
