//! The one engine over every store: it orders calls, batches them and concludes them.

mod answers;
mod backlog;
mod deny_cache;
mod fallback;
pub mod key_queues;
mod limiter;
mod outcomes;
mod prefix_group;

use std::rc::Rc;
use std::time::Instant;

use smallvec::smallvec;

use self::answers::Answers;
use self::deny_cache::DenyCache;
pub use self::fallback::Fallback;
use self::key_queues::{Choice, KeyQueues};
pub use self::limiter::Limiter;
pub use self::outcomes::{Counters, Outcome};
pub use self::prefix_group::PrefixGroup;
use crate::model::error::{Code, Error};
use crate::model::operation::{Action, CallId, Demand, Operation, Part, Parts, Verb};
use crate::runtime::clock::Clock;
use crate::store::{Answer, Finished, Node, Notice, State, Store, Work};

const MOST_PENDING_CALLS: usize = 1_000_000;

/// Redis serves nobody else while a script runs.
const MOST_WORK_IN_A_BATCH: Work = 2500;
/// Where other limiters have taken a node's room, each may still send this much. So none waits on
/// another's timeout.
const LEAST_WORK_IN_A_BATCH: Work = 400;

/// Why the engine is being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushReason {
    /// More calls are about to follow, and will bring another run. Only full batches leave.
    MidBurst,
    EndOfBurst,
    /// The host's event loop has run since the last time.
    HostTurned,
}

/// Serves one limiter, or several whose keys are decided together.
pub struct Engine {
    store: Box<dyn Store>,
    is_in_memory: bool,
    queues: KeyQueues,
    answers: Answers,
    finished: Vec<Finished>,
    probes_out: usize,
    /// Whether the backlog may have keys whose node is back.
    replay_is_due: bool,
    queue_full: Error,
    now: Instant,
}

pub struct Settings {
    pub limiters: Vec<Rc<Limiter>>,
    pub clock: Rc<dyn Clock>,
    pub is_in_memory: bool,
    pub caches_denials: bool,
}

impl Engine {
    pub fn new(store: Box<dyn Store>, settings: Settings) -> Self {
        let Settings { limiters, clock, is_in_memory, caches_denials } = settings;
        let now = clock.now();
        let deny_cache = (caches_denials && limiters.len() == 1).then(|| DenyCache::new(now));
        let (backlog, outcomes, notices) = Default::default();
        let summary = format!("{MOST_PENDING_CALLS} calls are already waiting for the store");
        Self {
            store,
            is_in_memory,
            queues: KeyQueues::default(),
            answers: Answers { limiters, clock, deny_cache, backlog, outcomes, notices },
            finished: Vec::new(),
            probes_out: 0,
            replay_is_due: false,
            queue_full: Error::new(Code::QueueFull, summary),
            now,
        }
    }

    /// Takes the calls that `gather` submits, and gets as far with all calls as the store allows.
    pub fn run(&mut self, reason: FlushReason, gather: impl FnOnce(&mut Self)) {
        let Answers { limiters, clock, deny_cache, .. } = &mut self.answers;
        self.now = clock.now();
        if let Some(cache) = deny_cache {
            cache.refresh(limiters[0].group.changes(), self.now);
        }
        for limiter in limiters {
            if let Fallback::Memory(logs) = &limiter.fallback {
                logs.borrow_mut().tidy(clock.epoch_ms(), false);
            }
        }
        gather(self);
        if reason == FlushReason::HostTurned {
            self.store.host_turned();
        }
        loop {
            self.dispatch(reason == FlushReason::MidBurst);
            let notices = &mut self.answers.notices;
            let known = notices.len();
            self.store.poll(&mut self.finished, notices);
            self.replay_is_due |=
                notices[known..].iter().any(|new| matches!(new, Notice::Up { .. }));
            let has_concluded = self.conclude_finished();
            let has_replayed = self.replay_backlog();
            if !has_concluded && !has_replayed {
                return;
            }
        }
    }

    /// As `submit`, for the usual call: a take on the only limiter's key. It spares allocating.
    pub fn submit_take(&mut self, call: CallId, key: &str, demand: Demand) {
        // A call with others ahead of it may be behind a reset, so it must take its turn.
        if let Some(cache) = &self.answers.deny_cache
            && let Some(denial) = cache.get(key, &demand, self.now)
            && !self.queues.has(key)
        {
            self.answers.outcomes.push_cached(call, denial);
        } else if self.pending() >= MOST_PENDING_CALLS
            || !self.queues.extend_run(key, &demand, call)
        {
            let parts = smallvec![Part { limiter: 0, key: key.into(), demand }];
            self.submit(call, Action::Decide(Verb::Take), parts);
        }
    }

    /// Only inside `run`, and in call order.
    pub fn submit(&mut self, call: CallId, action: Action, parts: Parts) {
        let operation = Operation::new(action, parts, Some(call));
        if !self.answers.backlog.is_empty() {
            for key in operation.keys() {
                self.replay(key);
            }
        }
        let answer = if self.pending() >= MOST_PENDING_CALLS {
            Err(self.queue_full.clone())
        } else if matches!(operation.action, Action::Probe) {
            self.probes_out += 1;
            return self.store.send(&Node::default(), vec![operation], smallvec![]);
        } else if fallback::is_local(&operation.action) && !self.is_in_memory {
            let Answers { limiters, clock, .. } = &self.answers;
            fallback::change(&limiters[operation.parts[0].limiter], &operation, clock.epoch_ms())
        } else if self.has_a_log_twice(&operation) {
            Ok(Answer::Apart { lasting: true })
        } else if let Some(error) = self.store.outage(operation.key())
            && !operation.keys().any(|key| self.queues.has(key))
        {
            Err(error)
        } else if matches!(&operation.action, Action::Refund(refund) if refund.units == 0) {
            Ok(Answer::Changed(true))
        } else {
            let node = self.store.node_of(operation.key());
            return self.queues.push(operation, node);
        };
        self.answers.conclude(&operation, answer, self.now);
    }

    pub fn next_outcome(&mut self) -> Option<(CallId, Outcome)> {
        self.answers.outcomes.pop()
    }

    pub fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.answers.notices
    }

    pub fn pending(&self) -> usize {
        self.queues.calls() + self.probes_out
    }

    pub fn has_backlog(&self) -> bool {
        !self.answers.backlog.is_empty() || self.queues.has_replays()
    }

    pub fn counters(&self) -> Counters {
        self.answers.outcomes.counters
    }

    pub fn state(&self) -> State {
        self.store.state()
    }

    pub fn check(&self, if_idle: bool) {
        self.store.check(if_idle);
    }

    /// In memory each limiter has logs of its own, whatever its keys.
    fn has_a_log_twice(&self, Operation { parts, .. }: &Operation) -> bool {
        let limiters = &self.answers.limiters;
        let is_same = |a: &Part, b: &Part| {
            a.key == b.key
                && (!self.is_in_memory || Rc::ptr_eq(&limiters[a.limiter], &limiters[b.limiter]))
        };
        (1..parts.len())
            .any(|index| parts[..index].iter().any(|other| is_same(other, &parts[index])))
    }

    fn dispatch(&mut self, only_full: bool) {
        let Self { store, queues, answers, now, .. } = self;
        for lane in 0..queues.lane_count() {
            while let Some((node, is_busy)) = queues.ready_lane(lane, only_full) {
                let most_work = match store.has_room(&node) {
                    true => MOST_WORK_IN_A_BATCH,
                    false if is_busy => break,
                    false => LEAST_WORK_IN_A_BATCH,
                };
                let batch = queues.next_batch(lane, most_work, |operation, is_first| {
                    choose(&**store, answers, operation, is_first, *now)
                });
                if !batch.is_empty() {
                    let retentions = answers.limiters.iter().map(|each| each.group.retention());
                    store.send(&node, batch, retentions.collect());
                }
            }
        }
        // Answering an operation here can make one ready in an earlier lane.
        if (0..queues.lane_count())
            .any(|lane| matches!(queues.ready_lane(lane, only_full), Some((_, false))))
        {
            self.dispatch(only_full);
        }
    }

    /// Returns whether there were any.
    fn conclude_finished(&mut self) -> bool {
        let any = !self.finished.is_empty();
        for Finished { operation, answer, sent } in self.finished.drain(..) {
            self.answers.conclude(&operation, answer, sent);
            match operation.action {
                Action::Probe => self.probes_out -= 1,
                _ => self.queues.finish(operation),
            }
        }
        any
    }

    /// Returns whether it queued anything.
    fn replay_backlog(&mut self) -> bool {
        if !std::mem::take(&mut self.replay_is_due) {
            return false;
        }
        let mut any = false;
        for key in self.answers.backlog.keys() {
            any |= self.replay(&key);
        }
        any
    }

    /// Queues a key's backlog if its node may be tried. Returns whether it did. Where calls are
    /// queued already the backlog must go ahead of them, which `choose` sees to.
    fn replay(&mut self, key: &str) -> bool {
        if self.answers.backlog.error_for(key).is_none() || self.store.outage(key).is_some() {
            return false;
        }
        if self.queues.has(key) {
            self.replay_is_due = true;
            return false;
        }
        for operation in self.answers.backlog.take(key) {
            self.queues.push(operation, self.store.node_of(key));
        }
        true
    }
}

/// What becomes of an operation that could join a batch. It `is_first` if nothing is ahead of it.
fn choose(
    store: &dyn Store,
    answers: &mut Answers,
    operation: &Operation,
    is_first: bool,
    now: Instant,
) -> Choice {
    let backlogged = operation.keys().find_map(|key| Some((key, answers.backlog.error_for(key)?)));
    // Not while the node is down: the backlog would fail and be put ahead again, for ever.
    if let Some((key, _)) = backlogged
        && is_first
        && !store.is_down(key)
    {
        return Choice::After(answers.backlog.take(key));
    }
    match store.outage(operation.key()).or(backlogged.map(|(_, error)| error)) {
        Some(_) if !is_first => Choice::Hold,
        Some(error) => {
            answers.conclude(operation, Err(error), now);
            Choice::Answered
        }
        None if is_first && answers.answer_from_cache(operation, now) => Choice::Answered,
        None => Choice::Send(store.work_of(operation)),
    }
}
