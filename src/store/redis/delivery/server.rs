//! What all the limiters on one server, or cluster, share: the transport and each node's load.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use ahash::AHashMap;
use redis::{Cmd, Value};

use super::load::Load;
use super::prober::Prober;
use crate::runtime::clock::Clock;
use crate::store::Node;
use crate::store::redis::transport::failure::{Failure, Remedy};
use crate::store::redis::transport::{Grouping, Transport};

pub struct Server {
    pub transport: Rc<dyn Transport>,
    pub clock: Rc<dyn Clock>,
    loads: RefCell<AHashMap<Node, Rc<Load>>>,
    probers: RefCell<Vec<Weak<Prober>>>,
}

impl Server {
    pub fn new(transport: Rc<dyn Transport>, clock: Rc<dyn Clock>) -> Rc<Self> {
        Rc::new_cyclic(|server: &Weak<Self>| {
            let server = server.clone();
            transport.on_disconnect(Box::new(move |node| {
                if let Some(server) = server.upgrade() {
                    server.each_prober(|each| each.check_again(node));
                }
            }));
            Self { transport, clock, loads: RefCell::default(), probers: RefCell::default() }
        })
    }

    pub fn is_cluster(&self) -> bool {
        self.transport.grouping() != Grouping::Any
    }

    pub fn load(&self, node: &Node) -> Rc<Load> {
        let mut loads = self.loads.borrow_mut();
        loads.entry(node.clone()).or_insert_with(|| Load::new(self.clock.now())).clone()
    }

    /// Runs a command, and tells the node's load when Redis has worked through it.
    pub async fn run(&self, load: &Load, key: &str, command: &Cmd) -> Result<Value, Failure> {
        let (request, sent) = (load.next_request(), self.clock.now());
        let reply = self.transport.clone().run(key, command).await;
        if matches!(reply, Ok(_) | Err(Failure { remedy: Remedy::SendSource, .. })) {
            load.answered(request, sent, self.clock.now());
        }
        reply
    }

    /// Has every limiter find out its state, as after a user's client has lost its connection.
    pub fn check(&self) {
        self.each_prober(|prober| prober.check_all(false));
    }

    pub(super) fn add_prober(&self, prober: &Rc<Prober>) {
        let mut probers = self.probers.borrow_mut();
        if probers.len() == probers.capacity() {
            probers.retain(|prober| prober.strong_count() > 0);
        }
        probers.push(Rc::downgrade(prober));
    }

    fn each_prober(&self, visit: impl Fn(&Rc<Prober>)) {
        self.probers.borrow().iter().filter_map(Weak::upgrade).for_each(|prober| visit(&prober));
    }
}
