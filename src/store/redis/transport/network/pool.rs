//! At most one connection to each address, opened when it is first needed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ahash::AHashMap;
use futures::FutureExt;
use futures::channel::mpsc::{self, UnboundedReceiver};
use futures::future::{LocalBoxFuture, Shared};

use super::link::{Dialer, Link};
use crate::error::{Code, Error};
use crate::store::redis::transport::Node;
use crate::store::redis::transport::failure::Failure;

/// How long a server gets to answer a question that others are asked too.
const POLL_TIMEOUT: Duration = Duration::from_secs(3);

type Dialing = Shared<LocalBoxFuture<'static, Result<Rc<Link>, Failure>>>;

pub struct Pool {
    dialer: Dialer,
    links: RefCell<AHashMap<Node, Rc<Dialing>>>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Rc<Self> {
        Rc::new(Self { dialer, links: RefCell::default() })
    }

    /// Does `work` on the connection to `address`, and retires a connection that broke.
    pub async fn using<T>(
        &self,
        address: &Node,
        work: impl AsyncFnOnce(&Link) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let dialing = self.dialing(address);
        let (outcome, broke) = match Dialing::clone(&dialing).await {
            Err(failure) => (Err(failure), true),
            Ok(link) => {
                let outcome = work(&link).await;
                let code = outcome.as_ref().err().map(|failure| failure.error.code);
                (outcome, matches!(code, Some(Code::Connection | Code::Tls | Code::Auth)))
            }
        };
        if broke {
            // Another call may have replaced it already.
            self.links.borrow_mut().retain(|_, current| !Rc::ptr_eq(current, &dialing));
        }
        outcome
    }

    /// Asks all at once, so that one that hangs holds nothing up. Answers come as they arrive.
    pub fn poll_all<T: 'static>(
        self: &Rc<Self>,
        addresses: impl IntoIterator<Item = Node>,
        ask: impl AsyncFn(&Link, &Node) -> Result<T, Failure> + Clone + 'static,
    ) -> UnboundedReceiver<Result<T, Failure>> {
        let (answers, receiver) = mpsc::unbounded();
        for address in addresses {
            let (pool, ask, answers) = (self.clone(), ask.clone(), answers.clone());
            self.dialer.spawner.spawn(async move {
                let asking = pool.using(&address, async |link| ask(link, &address).await);
                let answer =
                    tokio::time::timeout(POLL_TIMEOUT, asking).await.unwrap_or_else(|_| {
                        pool.retain(|kept| *kept != address);
                        Err(Error::new(Code::Timeout, format!("Redis at {address} did not answer"))
                            .into())
                    });
                let _ = answers.unbounded_send(answer);
            });
        }
        receiver
    }

    /// Calls still out on a retired connection keep it open until they end.
    pub fn retain(&self, keep: impl Fn(&Node) -> bool) {
        self.links.borrow_mut().retain(|address, _| keep(address));
    }

    fn dialing(&self, address: &Node) -> Rc<Dialing> {
        let dial = || {
            let (dialer, address) = (self.dialer.clone(), address.clone());
            Rc::new(async move { dialer.dial(&address).await.map(Rc::new) }.boxed_local().shared())
        };
        let mut links = self.links.borrow_mut();
        let dialing = links.entry(address.clone()).or_insert_with(dial);
        // Finding this out by a failed write would leave in doubt whether the command was sent.
        if matches!(dialing.peek(), Some(Ok(link)) if link.is_closed()) {
            *dialing = dial();
        }
        dialing.clone()
    }
}

/// The first success, or else the last failure.
pub async fn first_answer<T>(
    mut answers: UnboundedReceiver<Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut last = Err(Failure::malformed());
    while last.is_err()
        && let Some(answer) = futures::StreamExt::next(&mut answers).await
    {
        last = answer;
    }
    last
}
