//! What callers ask of the engine.

use std::rc::Rc;

use crate::policy::{Policy, Window};

/// The caller's name for a call, handed back with its outcome.
pub type Tag = u32;

/// A store's name for one of a key's admissions.
pub type Ticket = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Take(Demand),
    Peek(Demand),
    /// Lowers an admission's cost to `keep`.
    Refund {
        ticket: Ticket,
        keep: u64,
    },
    Reset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    pub cost: u64,
    /// One limit for each of the policy's windows, in place of their own.
    pub limits: Option<Rc<[u64]>>,
}

impl Demand {
    /// The policy's windows, with this call's limits.
    pub fn windows<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = Window> + 'a {
        policy.windows.iter().enumerate().map(|(index, window)| {
            let own = self.limits.as_ref().and_then(|limits| limits.get(index));
            Window { limit: own.copied().unwrap_or(window.limit), ..*window }
        })
    }

    pub fn never_fits(&self, policy: &Policy) -> bool {
        self.windows(policy).any(|window| self.cost > window.limit)
    }
}
