//! The one engine over every store: it orders calls, batches them and settles them.

mod deny_cache;
mod fallback;
mod lines;
mod outbox;
mod sharing;

use std::rc::Rc;
use std::time::Instant;

use smallvec::smallvec;

use self::deny_cache::DenyCache;
pub use self::fallback::Fallback;
use self::lines::Lines;
use self::outbox::Outbox;
pub use self::outbox::{Counters, Outcome};
pub use self::sharing::Sharing;
use crate::call::{Action, Tag};
use crate::error::{Code, Error, Result};
use crate::policy::Policy;
use crate::store::{Answer, Notice, Report, State, Step, Store};

pub const MOST_PENDING_CALLS: usize = 1_000_000;

/// Why the engine is being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// More calls are about to follow, and will bring another run. Only full batches leave.
    MidBurst,
    EndOfBurst,
    /// The host's event loop has run since the last time.
    HostTurned,
}

pub struct Engine {
    policy: Rc<Policy>,
    store: Box<dyn Store>,
    sharing: Sharing,
    fallback: Fallback,
    deny_cache: Option<DenyCache>,
    lines: Lines,
    outbox: Outbox,
    notices: Vec<Notice>,
    reports: Vec<Report>,
    queue_full: Error,
    now: Instant,
}

impl Engine {
    pub fn new(
        policy: Rc<Policy>,
        store: Box<dyn Store>,
        sharing: Sharing,
        fallback: Fallback,
        cache_denials: bool,
    ) -> Self {
        let now = Instant::now();
        let summary = format!("{MOST_PENDING_CALLS} calls are already waiting for the store");
        Self {
            policy,
            store,
            sharing,
            fallback,
            deny_cache: cache_denials.then(|| DenyCache::new(now)),
            lines: Lines::default(),
            outbox: Outbox::default(),
            notices: Vec::new(),
            reports: Vec::new(),
            queue_full: Error::new(Code::QueueFull, summary),
            now,
        }
    }

    /// Takes the calls that `gather` submits, and gets as far with all calls as the store allows.
    pub fn pump(&mut self, occasion: Occasion, gather: impl FnOnce(&mut Intake<'_>)) {
        self.now = Instant::now();
        let relieved = self.sharing.take_news_of_relief();
        match &mut self.deny_cache {
            Some(cache) if relieved => cache.clear(self.now),
            Some(cache) => cache.sweep(self.now),
            None => {}
        }
        if let Some(memory) = self.fallback.memory_store() {
            memory.tidy();
        }
        gather(&mut Intake(self));
        if occasion == Occasion::HostTurned {
            self.store.host_turned();
        }
        loop {
            self.dispatch(occasion);
            self.store.poll(&mut self.reports, &mut self.notices);
            if self.reports.is_empty() {
                return;
            }
            let mut reports = std::mem::take(&mut self.reports);
            reports.drain(..).for_each(|report| self.settle(report));
            self.reports = reports;
        }
    }

    pub fn next_outcome(&mut self) -> Option<(Tag, Outcome)> {
        self.outbox.pop()
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn pending(&self) -> usize {
        self.lines.calls()
    }

    pub fn counters(&self) -> Counters {
        self.outbox.counters
    }

    pub fn state(&self) -> State {
        self.store.state()
    }

    fn submit(&mut self, tag: Tag, key: &str, action: Action) {
        // A call with others ahead of it may be behind a reset, so it must take its turn.
        if let (Action::Take(demand), Some(cache)) = (&action, &self.deny_cache)
            && let Some(denial) = cache.get(key, demand, self.now)
            && !self.lines.has(key)
        {
            return self.outbox.push_cached(tag, denial);
        }
        let step = |action| Step { key: key.into(), action, tags: smallvec![tag] };
        if Fallback::owns(&action) {
            let step = step(action);
            let memory = self.fallback.memory_store();
            let answer = memory.map_or(Ok(Answer::Refunded(false)), |memory| memory.answer(&step));
            self.outbox.push_step(&self.policy, &step, answer, true);
        } else if let Some(error) = self.store.outage(key) {
            self.settle_step(&step(action), Err(error), self.now);
        } else if self.lines.calls() >= MOST_PENDING_CALLS {
            self.settle_step(&step(action), Err(self.queue_full.clone()), self.now);
        } else {
            self.lines.push(key, action, tag);
        }
    }

    fn dispatch(&mut self, occasion: Occasion) {
        let mut answer_from_cache = |step: &Step| {
            let (Action::Take(demand), Some(cache)) = (&step.action, &self.deny_cache) else {
                return false;
            };
            let Some(denial) = cache.get(&step.key, demand, self.now) else { return false };
            step.tags.iter().for_each(|tag| self.outbox.push_cached(*tag, denial.clone()));
            true
        };
        while (occasion != Occasion::MidBurst || self.lines.can_fill_batch())
            && let Some(batch) = self.lines.next_batch(&mut answer_from_cache)
        {
            self.store.send(batch, self.sharing.retention());
        }
    }

    fn settle(&mut self, Report { step, answer, sent }: Report) {
        self.settle_step(&step, answer, sent);
        self.lines.finish(step);
    }

    fn settle_step(&mut self, step: &Step, answer: Result<Answer>, sent: Instant) {
        let degraded = answer.is_err();
        let answer = answer.or_else(|error| self.fallback.answer(&self.policy, step, error));
        self.outbox.push_step(&self.policy, step, answer, degraded);

        if matches!(step.action, Action::Reset | Action::Refund { .. }) {
            self.sharing.announce_relief();
        }
        // The next outage must not bring back what was reset.
        if let (Action::Reset, false, Some(memory)) =
            (&step.action, degraded, self.fallback.memory_store())
        {
            let _ = memory.answer(step);
        }
        let Some(cache) = &mut self.deny_cache else { return };
        match (&step.action, self.outbox.last()) {
            (Action::Peek(_), _) => {}
            (Action::Take(demand), Some(Outcome::Decided(last))) if !last.allowed && !degraded => {
                cache.insert(&step.key, demand, last, sent);
            }
            _ => cache.remove(&step.key),
        }
    }
}

/// Where calls are handed in, in call order.
pub struct Intake<'a>(&'a mut Engine);

impl Intake<'_> {
    pub fn submit(&mut self, tag: Tag, key: &str, action: Action) {
        self.0.submit(tag, key, action);
    }
}
