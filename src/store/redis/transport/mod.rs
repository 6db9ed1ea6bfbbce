//! A way to get one command to the server that holds a key.

pub mod failure;
pub mod network;
pub mod relay;
mod slots;

use std::rc::Rc;

use futures::future::LocalBoxFuture;
use redis::{Cmd, Value};

use self::failure::Failure;

/// A cluster node's `host:port`. Empty where there is one server, or the node isn't known.
pub type Node = Rc<str>;

/// Which keys may share a script call, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grouping {
    Any,
    SameSlot,
    SameKey,
}

pub trait Transport {
    fn run<'a>(
        self: Rc<Self>,
        key: &'a str,
        command: &'a Cmd,
    ) -> LocalBoxFuture<'a, Result<Value, Failure>>;

    fn grouping(&self) -> Grouping;

    fn node_of(&self, key: &str) -> Node;

    fn slot_of(&self, key: &str) -> u16 {
        slots::slot_of(key)
    }

    /// The key's server has gone quiet: don't trust the connection to it, or that it is the one.
    fn suspect(self: Rc<Self>, _key: &str) {}

    /// The server says that it is a cluster node.
    fn found_cluster(self: Rc<Self>) {}

    /// Whether a command that we gave up on stays in memory until the server returns.
    fn hoards_commands(&self) -> bool {
        false
    }
}
