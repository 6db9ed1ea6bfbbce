//! How long a script call waits for Redis.
//!
//! Two things must not look like a Redis that isn't answering. One is an app that blocks its own
//! event loop: time counts only as the loop turns, and one long gap between turns counts for just a
//! part of the timeout. The other is a Redis that is working through what we sent before: the
//! timeout counts from the last such answer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::load::Load;
use super::server::Server;
use crate::model::error::{Code, Error};
use crate::runtime::executor::Spawner;

const FEWEST_TURNS: u32 = 4;
/// For answers that are no sign that the call's own is getting closer.
const MOST_RENEWALS: u8 = 8;

/// One limiter's deadlines.
pub struct Deadlines {
    pub server: Rc<Server>,
    pub spawner: Spawner,
    timeout: Duration,
    counted: Cell<Duration>,
    /// As of the turn before. A call gets one more turn once it is due, to read a reply that is in.
    counted_before: Cell<Duration>,
    last_turn: Cell<Instant>,
    open: RefCell<VecDeque<Weak<Deadline>>>,
    /// None is due before this.
    earliest: Cell<Duration>,
    ticking: Cell<bool>,
}

/// One script call's wait, over all its attempts. It ends when it is dropped.
pub struct Deadline {
    deadlines: Rc<Deadlines>,
    due: Cell<Duration>,
    has_passed: Cell<bool>,
    waker: RefCell<Option<Waker>>,
    /// The node's load, and the number of the call's first request once that is sent.
    queue: RefCell<(Rc<Load>, Option<u64>)>,
    logins: Cell<u64>,
    renewals: Cell<u8>,
}

impl Deadlines {
    pub fn new(timeout: Duration, server: Rc<Server>, spawner: Spawner) -> Rc<Self> {
        let (counted, counted_before, open, ticking) = Default::default();
        let (last_turn, earliest) = (server.clock.now().into(), Duration::MAX.into());
        Rc::new(Self {
            server,
            spawner,
            timeout,
            counted,
            counted_before,
            last_turn,
            open,
            earliest,
            ticking,
        })
    }

    pub fn begin(self: &Rc<Self>, load: Rc<Load>, now: Instant) -> Rc<Deadline> {
        if !self.any_open() {
            self.last_turn.set(now);
        }
        self.open_until(self.counted_by(now) + self.timeout, load)
    }

    pub fn advance(&self) {
        let now = self.server.clock.now();
        self.counted_before.set(self.counted.replace(self.counted_by(now)));
        self.last_turn.set(now);
    }

    pub fn are_due(&self) -> bool {
        self.earliest.get() <= self.counted_before.get()
    }

    /// Ends the waits that have run out.
    pub fn expire(&self) {
        self.earliest.set(Duration::MAX);
        self.open.borrow_mut().retain(|deadline| {
            let Some(deadline) = deadline.upgrade() else { return false };
            if deadline.due.get() <= self.counted_before.get() {
                deadline.allow_for_progress();
            }
            if deadline.due.get() <= self.counted_before.get() {
                deadline.has_passed.set(true);
                deadline.waker.take().inspect(Waker::wake_by_ref);
                return false;
            }
            self.earliest.set(self.earliest.get().min(deadline.due.get()));
            true
        });
    }

    fn open_until(self: &Rc<Self>, due: Duration, load: Rc<Load>) -> Rc<Deadline> {
        let deadline = Rc::new(Deadline {
            deadlines: self.clone(),
            due: due.into(),
            has_passed: false.into(),
            waker: None.into(),
            queue: (load, None).into(),
            logins: self.server.transport.logins().into(),
            renewals: 0.into(),
        });
        self.open.borrow_mut().push_back(Rc::downgrade(&deadline));
        self.earliest.set(self.earliest.get().min(due));
        if !self.ticking.replace(true) {
            self.spawner.spawn(self.clone().tick());
        }
        deadline
    }

    fn counted_by(&self, now: Instant) -> Duration {
        let gap = now.saturating_duration_since(self.last_turn.get());
        self.counted.get() + gap.min(self.timeout / FEWEST_TURNS)
    }

    fn any_open(&self) -> bool {
        let mut open = self.open.borrow_mut();
        while open.front().is_some_and(|oldest| oldest.strong_count() == 0) {
            open.pop_front();
        }
        !open.is_empty()
    }

    /// Makes the host turn. One timer serves all calls: setting one would wake the I/O thread.
    async fn tick(self: Rc<Self>) {
        let clock = &self.server.clock;
        while self.any_open() {
            let left = self.earliest.get().saturating_sub(self.counted_by(clock.now()));
            let longest = self.timeout / (2 * FEWEST_TURNS);
            clock.sleep(left.min(longest).max(Duration::from_millis(1))).await;
        }
        self.ticking.set(false);
    }
}

impl Deadline {
    /// For a piece of a batch that has been split.
    pub fn copy(&self) -> Rc<Self> {
        self.allow_for_progress();
        self.deadlines.open_until(self.due.get(), self.queue.borrow().0.clone())
    }

    /// Says that the call is about to be sent to this node.
    pub fn join_queue(&self, load: &Rc<Load>) {
        if self.queue.borrow().1.is_none() {
            self.allow_for_progress();
            self.queue.replace((load.clone(), Some(load.requests())));
        }
    }

    /// Starts the timeout again, since Redis has answered. That has a limit, unless it `advanced`.
    pub fn renew(&self, advanced: bool) {
        if advanced || self.may_renew() {
            self.count_from(self.deadlines.server.clock.now());
        }
    }

    /// The wait lasts at least this much longer.
    pub fn left(&self, now: Instant) -> Duration {
        self.due.get().saturating_sub(self.deadlines.counted_by(now))
    }

    /// `None` if the deadline passed first.
    pub async fn on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|context| {
            if self.has_passed.get() {
                return Poll::Ready(None);
            }
            self.waker.replace(Some(context.waker().clone()));
            future.as_mut().poll(context).map(Some)
        })
        .await
    }

    pub fn timed_out(&self) -> Error {
        let timeout = self.deadlines.timeout.as_millis();
        Error::new(Code::Timeout, format!("Redis did not answer within {timeout} ms"))
    }

    /// What to report when the deadline cuts a try short. If that try had little time, the failure
    /// of the one before says more than a timeout would.
    pub fn reason(&self, earlier: Option<(Error, Instant)>) -> Error {
        let Deadlines { server, timeout, .. } = &*self.deadlines;
        let recent = earlier.filter(|(_, at)| server.clock.now() - *at < *timeout / 4);
        recent.map_or_else(|| self.timed_out(), |(error, _)| error)
    }

    fn may_renew(&self) -> bool {
        self.renewals.replace(self.renewals.get().saturating_add(1)) < MOST_RENEWALS
    }

    fn count_from(&self, moment: Instant) {
        let Deadlines { server, timeout, .. } = &*self.deadlines;
        let now = server.clock.now();
        let due = (self.deadlines.counted_by(now) + *timeout).saturating_sub(now - moment);
        self.due.set(self.due.get().max(due));
    }

    /// Before the call is sent, any answer may be a step of connecting or probing.
    fn allow_for_progress(&self) {
        let (load, request) = self.queue.borrow().clone();
        if let Some((answered, at)) = load.last_answer()
            && request.map_or_else(|| self.may_renew(), |request| answered < request)
        {
            self.count_from(at);
        } else if request.is_none() {
            let logins = self.deadlines.server.transport.logins();
            if self.logins.replace(logins) != logins && load.last_answer().is_none() {
                self.renew(false);
            }
        }
    }
}
