//! Follows the primary that the sentinels name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::link::Link;
use super::pool::{Pool, first_answer};
use crate::error::{Code, Error};
use crate::store::redis::transport::Node;
use crate::store::redis::transport::failure::Failure;

/// After a failover the old primary may take writes for seconds, all of them lost. So we don't
/// wait for it to fail.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Primary {
    address: Node,
    /// Rises with each failover, so a sentinel that is behind can't send us back.
    epoch: u64,
}

pub struct Sentinels {
    pool: Rc<Pool>,
    addresses: Vec<Node>,
    name: Rc<str>,
    primary: RefCell<Option<Primary>>,
}

impl Sentinels {
    pub fn new(pool: Rc<Pool>, addresses: Vec<Node>, name: &str) -> Rc<Self> {
        Rc::new(Self { pool, addresses, name: name.into(), primary: RefCell::default() })
    }

    pub async fn primary(&self) -> Result<Node, Failure> {
        if let Some(primary) = &*self.primary.borrow() {
            return Ok(primary.address.clone());
        }
        let primary = first_answer(self.ask()).await.map_err(explain)?;
        Ok(self.primary.borrow_mut().get_or_insert(primary).address.clone())
    }

    pub fn forget_primary(&self) {
        self.primary.take();
    }

    /// `servers` holds the connection to the primary.
    pub async fn watch(self: Rc<Self>, servers: Rc<Pool>) {
        loop {
            let (mut answers, next_poll) = (self.ask(), Instant::now() + POLL_INTERVAL);
            while let Ok(Some(answer)) = timeout_at(next_poll, answers.next()).await {
                let mut known = self.primary.borrow_mut();
                if let Ok(named) = answer
                    && known.as_ref().is_none_or(|known| named.epoch > known.epoch)
                {
                    servers.retain(|address| *address == named.address);
                    *known = Some(named);
                }
            }
            sleep_until(next_poll).await;
        }
    }

    fn ask(&self) -> UnboundedReceiver<Result<Primary, Failure>> {
        let name = self.name.clone();
        self.pool
            .poll_all(self.addresses.clone(), async move |link, _| read_primary(link, &name).await)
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

async fn read_primary(link: &Link, name: &str) -> Result<Primary, Failure> {
    // The epoch comes first, so that the address is at least as new.
    let state = link.run(redis::cmd("SENTINEL").arg("MASTER").arg(name)).await?;
    let address = link.run(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
    let parse = || {
        let state: HashMap<String, String> = redis::from_redis_value(state).ok()?;
        let (host, port): (String, u16) = redis::from_redis_value(address).ok()?;
        Some(Primary {
            address: format!("{host}:{port}").into(),
            epoch: state.get("config-epoch")?.parse().ok()?,
        })
    };
    parse().ok_or_else(Failure::malformed)
}
