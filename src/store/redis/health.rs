//! What is known about each node: its clock, and whether it is down.

use std::time::Instant;

use ahash::AHashMap;

use super::server_clock::ServerClock;
use super::transport::Node;
use crate::error::Error;
use crate::store::{Notice, State};

#[derive(Default)]
pub struct Health {
    clocks: AHashMap<Node, ServerClock>,
    outages: AHashMap<Node, Error>,
    /// Set by an outage, and cleared only by a decision with every node up. A server that passes
    /// probes and fails calls is one outage, not many.
    troubled: bool,
    told_of_eviction: bool,
    pub notices: Vec<Notice>,
}

impl Health {
    pub fn clock(&self, node: &Node) -> Option<ServerClock> {
        self.clocks.get(node).copied()
    }

    pub fn observe_clock(&mut self, node: &Node, reading: u64, sent: Instant) {
        let clock = ServerClock::observe(self.clock(node), reading, sent, Instant::now());
        self.clocks.insert(node.clone(), clock);
    }

    pub fn outage(&self, node: impl FnOnce() -> Node) -> Option<Error> {
        if self.outages.is_empty() { None } else { self.outages.get(&node()).cloned() }
    }

    pub fn mark_down(&mut self, node: &Node, error: Error) {
        let before = self.outages.insert(node.clone(), error.clone());
        if before.is_none_or(|before| before.code != error.code) {
            let fresh = !std::mem::replace(&mut self.troubled, true);
            self.notices.push(Notice::Down { error, fresh });
        }
    }

    pub fn mark_up(&mut self, node: &Node) {
        if self.outages.remove(node).is_some() && self.outages.is_empty() {
            self.notices.push(Notice::Up);
        }
    }

    pub fn note_decision(&mut self) {
        self.troubled &= !self.outages.is_empty();
    }

    pub fn note_eviction(&mut self, policy: String) {
        if !std::mem::replace(&mut self.told_of_eviction, true) {
            self.notices.push(Notice::Evicts { policy });
        }
    }

    pub fn state(&self) -> State {
        match (self.outages.is_empty(), self.clocks.is_empty()) {
            (false, _) => State::Down,
            (true, true) => State::Connecting,
            (true, false) => State::Ready,
        }
    }
}
