//! Settled calls, until their caller collects them, and the count of them.

use std::collections::VecDeque;

use crate::call::{Action, Tag};
use crate::decision::Decision;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::store::{Answer, Step};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Decided(Decision),
    Refunded(bool),
    Done,
    Failed(Error),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// This and the next three count `limit` calls only.
    pub allowed: u64,
    pub denied: u64,
    pub degraded: u64,
    pub cached: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Outbox {
    outcomes: VecDeque<(Tag, Outcome)>,
    pub counters: Counters,
}

impl Outbox {
    pub fn pop(&mut self) -> Option<(Tag, Outcome)> {
        if self.outcomes.is_empty() {
            self.outcomes.shrink_to(1024);
        }
        self.outcomes.pop_front()
    }

    pub fn last(&self) -> Option<&Outcome> {
        self.outcomes.back().map(|(_, outcome)| outcome)
    }

    pub fn push_cached(&mut self, tag: Tag, denial: Decision) {
        self.counters.denied += 1;
        self.counters.cached += 1;
        self.outcomes.push_back((tag, Outcome::Decided(denial)));
    }

    /// Gives each of the step's calls its outcome.
    pub fn push_step(
        &mut self,
        policy: &Policy,
        step: &Step,
        answer: Result<Answer>,
        degraded: bool,
    ) {
        let outcome = match (answer, &step.action) {
            (
                Ok(Answer::Verdicts { verdicts, first_ticket, shared }),
                Action::Take(demand) | Action::Peek(demand),
            ) => {
                let is_take = matches!(step.action, Action::Take(_));
                let calls = verdicts
                    .iter()
                    .flat_map(|verdict| (1..=verdict.calls).map(move |nth| (verdict, nth)));
                for ((tag, ticket), (verdict, nth)) in
                    step.tags.iter().zip(first_ticket..).zip(calls)
                {
                    let admitted = is_take && verdict.allowed;
                    let charged = if admitted { demand.cost.saturating_mul(nth as u64) } else { 0 };
                    let mut decision = Decision::new(policy, demand, verdict, charged);
                    decision.degraded = degraded;
                    let calls_before = if shared { nth as u64 - 1 } else { 0 };
                    decision.ticket = admitted.then_some(ticket - calls_before);
                    self.counters.allowed += u64::from(admitted);
                    self.counters.denied += u64::from(is_take && !admitted);
                    self.counters.degraded += u64::from(is_take && degraded);
                    self.outcomes.push_back((*tag, Outcome::Decided(decision)));
                }
                return;
            }
            (Ok(Answer::Refunded(found)), _) => Outcome::Refunded(found),
            (Ok(_), _) => Outcome::Done,
            (Err(error), _) => {
                self.counters.failed += step.tags.len() as u64;
                Outcome::Failed(error)
            }
        };
        self.outcomes.extend(step.tags.iter().map(|tag| (*tag, outcome.clone())));
    }
}
