//! What is answered when the store has failed.

use std::rc::Rc;

use smallvec::smallvec;

use crate::call::{Action, Demand, Ticket};
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::store::memory::{DEFAULT_BUDGET, MemoryStore, epoch_ms};
use crate::store::{Answer, Step, Usage, Verdict};

/// How soon a client that was turned away unchecked is told to come back.
const RETRY_AFTER_MS: u64 = 1000;

/// Above any store's tickets, and still exact as a JavaScript number.
const FIRST_TICKET: Ticket = 1 << 52;

pub enum Fallback {
    Error,
    Allow,
    Deny,
    Memory(Box<MemoryStore>),
}

impl Fallback {
    pub fn memory(policy: Rc<Policy>) -> Self {
        let store = MemoryStore::new(policy, DEFAULT_BUDGET, epoch_ms);
        Self::Memory(Box::new(store.with_tickets_from(FIRST_TICKET)))
    }

    /// Whether the action concerns an admission that the fallback made.
    pub fn owns(action: &Action) -> bool {
        matches!(action, Action::Refund { ticket, .. } if *ticket >= FIRST_TICKET)
    }

    pub fn memory_store(&mut self) -> Option<&mut MemoryStore> {
        match self {
            Self::Memory(store) => Some(store),
            _ => None,
        }
    }

    pub fn answer(&mut self, policy: &Policy, step: &Step, error: Error) -> Result<Answer> {
        let allow = match self {
            _ if !error.code.is_outage() => return Err(error),
            Self::Error => return Err(error),
            Self::Allow => true,
            Self::Deny => false,
            Self::Memory(store) => match store.answer(step) {
                Ok(answer) => return Ok(answer),
                Err(_full) => false,
            },
        };
        match &step.action {
            Action::Take(demand) | Action::Peek(demand) => {
                let verdict = blind_verdict(policy, demand, allow && !demand.never_fits(policy));
                let verdicts = smallvec![verdict; step.tags.len()];
                Ok(Answer::Verdicts { verdicts, first_ticket: FIRST_TICKET, shared: false })
            }
            Action::Refund { .. } => Ok(Answer::Refunded(false)),
            // There is no answer to make up: the history is still there.
            Action::Reset => Err(error),
        }
    }
}

/// As if the log were empty, or full.
fn blind_verdict(policy: &Policy, demand: &Demand, allowed: bool) -> Verdict {
    let at = epoch_ms();
    let usage = demand.windows(policy).map(|window| Usage {
        used: if allowed { 0 } else { window.limit },
        room_at: at + window.length.min(RETRY_AFTER_MS),
    });
    Verdict { calls: 1, allowed, at, blocked_until: 0, usage: usage.collect() }
}
