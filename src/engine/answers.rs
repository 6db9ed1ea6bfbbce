//! What follows from a store's answer or failure: the fallback, the backlog, the deny cache, and
//! the calls' outcomes.

use std::rc::Rc;
use std::time::Instant;

use super::backlog::Backlog;
use super::deny_cache::DenyCache;
use super::fallback;
use super::limiter::Limiter;
use super::outcomes::{Outcome, Outcomes};
use crate::model::error::{Error, Result};
use crate::model::operation::{Action, Operation, Verb};
use crate::runtime::clock::Clock;
use crate::store::{Answer, Notice};

pub struct Answers {
    pub limiters: Vec<Rc<Limiter>>,
    pub clock: Rc<dyn Clock>,
    /// Only an engine of one limiter has one.
    pub deny_cache: Option<DenyCache>,
    pub backlog: Backlog,
    pub outcomes: Outcomes,
    pub notices: Vec<Notice>,
}

impl Answers {
    /// Returns whether the deny cache had the answer.
    pub fn answer_from_cache(&mut self, operation: &Operation, now: Instant) -> bool {
        let (Some(part), Some(cache)) = (operation.lone_take(), &self.deny_cache) else {
            return false;
        };
        let Some(denial) = cache.get(&part.key, &part.demand, now) else { return false };
        operation.calls.iter().for_each(|call| self.outcomes.push_cached(*call, denial.clone()));
        true
    }

    pub fn conclude(&mut self, operation: &Operation, answer: Result<Answer>, sent: Instant) {
        let degraded = answer.is_err();
        let answer = answer.or_else(|error| self.fall_back(operation, error));
        self.outcomes.push(&self.limiters, operation, answer, degraded);

        let (limiter, key) = (&self.limiters[operation.parts[0].limiter], operation.key());
        match (&operation.action, &mut self.deny_cache) {
            (Action::Probe | Action::Decide(Verb::Peek), _) | (Action::Decide(_), None) => {}
            (Action::Decide(_), Some(cache)) => match (operation.lone_take(), self.outcomes.last())
            {
                (Some(part), Some(Outcome::Decided(last))) if !last.allowed && !degraded => {
                    cache.insert(key, &part.demand, last, sent);
                }
                _ => cache.remove(key),
            },
            (action, cache) => {
                limiter.group.count_change();
                cache.iter_mut().for_each(|cache| cache.note_own_change(key));
                // The next outage must not bring back what was undone.
                let is_replay = operation.calls.is_empty();
                if matches!(action, Action::Reset | Action::Unblock) && !degraded && !is_replay {
                    let _ = fallback::change(limiter, operation, self.clock.epoch_ms());
                }
            }
        }
    }

    fn fall_back(&mut self, operation: &Operation, error: Error) -> Result<Answer> {
        let is_outage = error.code.is_outage();
        if operation.calls.is_empty() {
            if !is_outage || !self.backlog.push(operation, &error) {
                self.note_dropped();
            }
            return Err(error);
        }
        let answer =
            fallback::answer(&self.limiters, operation, error.clone(), self.clock.epoch_ms());
        match &operation.action {
            // One that rejects may have been made all the same. The backlog finds out, so that a
            // retry can't give the units back twice.
            Action::Refund(refund) if is_outage && (answer.is_ok() || operation.in_doubt) => {
                if refund.units == 0 || self.backlog.push(operation, &error) {
                    refund.defer(answer.is_err());
                } else {
                    self.note_dropped();
                    if !operation.in_doubt {
                        refund.undo();
                    }
                }
            }
            Action::Refund(refund) if !operation.in_doubt => refund.undo(),
            Action::Reset if answer.is_ok() && !self.backlog.push(operation, &error) => {
                self.note_dropped();
            }
            _ => {}
        }
        answer
    }

    fn note_dropped(&mut self) {
        if self.notices.last() != Some(&Notice::BacklogDropped) {
            self.notices.push(Notice::BacklogDropped);
        }
    }
}
