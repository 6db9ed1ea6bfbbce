//! Follows the primary that the sentinels name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::pool::Pool;
use super::tally::{Primary, Tally};
use crate::model::error::{Code, Error};
use crate::store::redis::transport::Node;
use crate::store::redis::transport::failure::Failure;

/// After a failover the old primary may take writes for seconds, all of them lost. So we don't
/// wait for it to fail.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Sentinels {
    pool: Rc<Pool>,
    /// Holds the connection to the primary.
    servers: Rc<Pool>,
    name: String,
    tally: RefCell<Tally>,
    answered: Notify,
    hurry: Notify,
}

impl Sentinels {
    pub fn watch(pool: Rc<Pool>, servers: Rc<Pool>, addresses: &[Node], name: String) -> Rc<Self> {
        let (tally, (answered, hurry)) = (Tally::new(addresses.len()).into(), Default::default());
        let sentinels = Rc::new(Self { pool, servers, name, tally, answered, hurry });
        for (index, address) in addresses.iter().enumerate() {
            sentinels.pool.dialer.scope.spawn(sentinels.clone().poll(index, address.clone()));
        }
        sentinels
    }

    pub fn known_primary(&self) -> Option<Node> {
        self.tally.borrow().outcome()?.ok()
    }

    pub async fn primary(&self) -> Result<Node, Failure> {
        loop {
            let outcome = self.tally.borrow().outcome();
            match outcome {
                Some(outcome) => return outcome.map_err(explain).inspect_err(|_| self.ask_soon()),
                None => self.answered.notified().await,
            }
        }
    }

    pub fn ask_soon(&self) {
        self.hurry.notify_waiters();
    }

    /// Each sentinel has its own loop, so that one that hangs holds nothing up.
    async fn poll(self: Rc<Self>, index: usize, address: Node) {
        loop {
            let hurry = self.hurry.notified();
            let answer = self.pool.ask(&address, async |link| self.read_primary(link).await).await;
            let before = self.known_primary();
            self.tally.borrow_mut().record(index, answer);
            self.answered.notify_waiters();
            if let Some(old) = before.filter(|old| Some(old) != self.known_primary().as_ref()) {
                self.servers.disconnect(&old);
            }
            sleep(SHORTEST_POLL_INTERVAL).await;
            let _ = timeout(POLL_INTERVAL - SHORTEST_POLL_INTERVAL, hurry).await;
        }
    }

    async fn read_primary(&self, link: &Link) -> Result<Primary, Failure> {
        // Late in a failover, only the second has the new address.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(&self.name);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let replies = redis::Value::Array(link.run_all(&questions).await?);
        let parse = || {
            let (state, (host, port)): (HashMap<String, String>, (String, u16)) =
                redis::from_redis_value(replies).ok()?;
            let epoch = state.get("config-epoch")?.parse().ok()?;
            Some(Primary { address: format!("{host}:{port}").into(), epoch })
        };
        parse().ok_or_else(Failure::malformed)
    }
}

/// Sentinels have passwords of their own, which is easy to miss.
fn explain(failure: Failure) -> Failure {
    let summary = "Sentinel refused the login: check ?sentinelPassword= in redisUrl".into();
    match failure.error.code {
        Code::Auth => Error { summary, ..failure.error }.into(),
        _ => failure,
    }
}
