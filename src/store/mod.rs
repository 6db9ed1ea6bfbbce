//! Where the logs are kept: the contract between the engine and a store.

pub mod memory;
pub mod redis;

use std::time::Instant;

use smallvec::SmallVec;

use crate::call::{Action, Tag, Ticket};
use crate::error::{Error, Result};
use crate::key::Key;

/// Each call is two of `ZADD`'s arguments, and some servers' Lua can't unpack over 1,000.
pub const MOST_CALLS_IN_A_STEP: usize = 256;

/// One call, or a run of identical takes on one key.
#[derive(Debug)]
pub struct Step {
    pub key: Key,
    pub action: Action,
    pub tags: SmallVec<[Tag; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Units in the window before the verdict's calls.
    pub used: u64,
    /// The first moment at which the window has room for the call.
    pub room_at: u64,
}

/// What a store decided about some of a step's calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub calls: usize,
    pub allowed: bool,
    pub at: u64,
    /// 0 unless a block is in force.
    pub blocked_until: u64,
    /// One for each window.
    pub usage: SmallVec<[Usage; 1]>,
}

#[derive(Debug)]
pub enum Answer {
    /// The verdicts cover the step's calls in order, and the calls' tickets count up from the first.
    /// If `shared`, a verdict's calls are one admission, under its first call's ticket.
    Verdicts {
        verdicts: SmallVec<[Verdict; 1]>,
        first_ticket: Ticket,
        shared: bool,
    },
    /// False if the admission had expired, or was gone.
    Refunded(bool),
    Done,
}

pub struct Report {
    pub step: Step,
    pub answer: Result<Answer>,
    /// No later than when the store decided.
    pub sent: Instant,
}

/// News for the limiter's owner.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// The store failed. It is not `fresh` if it has decided nothing since it last did.
    Down {
        error: Error,
        fresh: bool,
    },
    Up,
    Evicts {
        policy: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Connecting,
    Ready,
    Down,
}

pub trait Store {
    /// Starts on a batch, in which steps on one key are adjacent and in call order. Admissions
    /// must be kept for `retention` milliseconds.
    fn send(&mut self, steps: Vec<Step>, retention: u64);

    /// Makes what progress it can. Every step is reported once, and a key's steps in order.
    fn poll(&mut self, reports: &mut Vec<Report>, notices: &mut Vec<Notice>);

    /// Told each time that the host's event loop gets round to us.
    fn host_turned(&mut self) {}

    /// Why this key can't be served, if that is known without asking.
    fn outage(&self, _key: &str) -> Option<Error> {
        None
    }

    fn state(&self) -> State {
        State::Ready
    }
}
