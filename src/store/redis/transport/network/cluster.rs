//! Keeps the map of a cluster's slots.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use redis::Value;

use super::link::Link;
use super::pool::{Pool, first_answer};
use crate::store::redis::transport::Node;
use crate::store::redis::transport::failure::Failure;
use crate::store::redis::transport::slots::{SlotMap, slot_of};
use crate::tasks::Spawner;

const NODES_ASKED: usize = 3;
const PAUSE_BETWEEN_REFRESHES: Duration = Duration::from_millis(100);

/// Its map is empty, and it does nothing, until the server proves to be a cluster.
pub struct Cluster {
    pool: Rc<Pool>,
    spawner: Spawner,
    seeds: Vec<Node>,
    /// Replicas too: after a failover they may be all that is left.
    members: RefCell<Vec<Node>>,
    slots: RefCell<SlotMap>,
    refreshing: Cell<bool>,
}

pub enum Redirect {
    Moved { slot: u16, to: Node },
    Ask { to: Node },
}

impl Redirect {
    pub fn parse(failure: &Failure, from: &Node) -> Option<Self> {
        let mut words = failure.error.cause.as_deref()?.split(' ');
        let (kind, slot, address) = (words.next()?, words.next()?.parse().ok()?, words.next()?);
        let (host, port) = address.rsplit_once(':')?;
        let to = address_of(host, port.parse().ok()?, from);
        match kind {
            "MOVED" => Some(Self::Moved { slot, to }),
            "ASK" => Some(Self::Ask { to }),
            _ => None,
        }
    }
}

/// A node that doesn't know its own host means the one that we reached it at.
fn address_of(host: &str, port: u16, asked: &Node) -> Node {
    let asked_host = asked.rsplit_once(':').map_or("", |(host, _)| host);
    format!("{}:{port}", if matches!(host, "" | "?") { asked_host } else { host }).into()
}

impl Cluster {
    pub fn new(pool: Rc<Pool>, spawner: Spawner, seeds: Vec<Node>) -> Rc<Self> {
        let (members, slots, refreshing) = Default::default();
        Rc::new(Self { pool, spawner, seeds, members, slots, refreshing })
    }

    pub fn is_mapped(&self) -> bool {
        !self.slots.borrow().is_empty()
    }

    pub fn owner_of(&self, key: &str) -> Node {
        self.slots.borrow().owner(|| slot_of(key))
    }

    pub fn moved(self: &Rc<Self>, slot: u16, to: &Node) {
        self.slots.borrow_mut().assign(slot..=slot, to);
        self.refresh_soon();
    }

    /// In the background, since the other nodes' calls have no need to wait.
    pub fn refresh_soon(self: &Rc<Self>) {
        if self.refreshing.replace(true) {
            return;
        }
        let cluster = self.clone();
        self.spawner.spawn(async move {
            let _ = cluster.refresh().await;
            tokio::time::sleep(PAUSE_BETWEEN_REFRESHES).await;
            cluster.refreshing.set(false);
        });
    }

    /// The seeds are always asked too: a name may outlive every address.
    pub async fn refresh(&self) -> Result<(), Failure> {
        let mut asked =
            fastrand::choose_multiple(self.members.borrow().iter().cloned(), NODES_ASKED);
        asked.extend(self.seeds.iter().cloned());
        let (slots, members) = first_answer(self.pool.poll_all(asked, read_slots)).await?;
        self.pool.retain(|address| members.contains(address) || self.seeds.contains(address));
        self.slots.replace(slots);
        self.members.replace(members);
        Ok(())
    }
}

async fn read_slots(link: &Link, asked: &Node) -> Result<(SlotMap, Vec<Node>), Failure> {
    let reply = link.run(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    parse_slots(&reply, asked).ok_or_else(Failure::malformed)
}

fn parse_slots(reply: &Value, asked: &Node) -> Option<(SlotMap, Vec<Node>)> {
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let (mut slots, mut members) = (SlotMap::default(), Vec::new());
    for range in reply.as_sequence()? {
        let [first, last, nodes @ ..] = range.as_sequence()? else { return None };
        for (index, node) in nodes.iter().enumerate() {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host: String = redis::from_redis_value_ref(host).unwrap_or_default();
            let address = address_of(&host, number(port)?, asked);
            if index == 0 {
                slots.assign(number(first)?..=number(last)?, &address);
            }
            members.push(address);
        }
    }
    members.sort_unstable();
    members.dedup();
    Some((slots, members))
}
