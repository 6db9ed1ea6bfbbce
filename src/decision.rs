//! From what a store found to what a caller is told.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::call::{Demand, Ticket};
use crate::policy::Policy;
use crate::store::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub remaining: u64,
    pub reset_time: u64,
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub allowed: bool,
    pub never_fits: bool,
    pub degraded: bool,
    /// When it was made, on the store's clock.
    pub at: u64,
    /// Set if something was charged. Consecutive decisions may share one admission and its ticket.
    pub ticket: Option<Ticket>,
    /// One for each window.
    pub quotas: SmallVec<[Quota; 1]>,
    /// The index of the quota that matters most.
    pub binding: usize,
}

impl Decision {
    /// `charged` is the units that the verdict's calls took, up to and including this one.
    pub fn new(policy: &Policy, demand: &Demand, verdict: &Verdict, charged: u64) -> Self {
        let quotas: SmallVec<[Quota; 1]> = (demand.windows(policy).zip(&verdict.usage))
            .map(|(window, usage)| {
                let left = window.limit.saturating_sub(usage.used.saturating_add(charged));
                Quota {
                    remaining: if verdict.blocked_until > 0 { 0 } else { left },
                    reset_time: match verdict.allowed {
                        true => verdict.at + window.length,
                        false => usage.room_at.max(verdict.blocked_until),
                    },
                    limit: window.limit,
                }
            })
            .collect();
        let indexed = quotas.iter().enumerate();
        let binding = if verdict.allowed {
            indexed.min_by_key(|(_, quota)| (quota.remaining, Reverse(quota.reset_time)))
        } else {
            // A limit that the cost never fits is the longest wait of all. A block gives every
            // window the same wait: then the one that ran out binds.
            indexed.min_by_key(|(index, quota)| {
                let room_at = verdict.usage[*index].room_at;
                Reverse((demand.cost > quota.limit, quota.reset_time, room_at))
            })
        };
        Self {
            allowed: verdict.allowed,
            never_fits: demand.never_fits(policy),
            degraded: false,
            at: verdict.at,
            ticket: None,
            binding: binding.map_or(0, |(index, _)| index),
            quotas,
        }
    }

    /// Milliseconds from the decision to the binding quota's reset.
    pub fn wait(&self) -> u64 {
        self.quotas[self.binding].reset_time.saturating_sub(self.at)
    }
}
