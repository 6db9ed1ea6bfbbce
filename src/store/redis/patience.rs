//! How long a batch waits for Redis.
//!
//! An app that blocks its own event loop must not look like a Redis that isn't answering. So time
//! counts only as the loop turns, and one long gap between turns counts for just a part of the
//! timeout.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error};
use crate::tasks::Spawner;

const FEWEST_TURNS: u32 = 4;

pub struct Patience {
    timeout: Duration,
    counted: Cell<Duration>,
    /// As of the turn before. A wait gets one more turn once it is due, to read a reply that is in.
    counted_before: Cell<Duration>,
    last_turn: Cell<Instant>,
    /// Oldest first, which is also the order in which they run out.
    waits: RefCell<VecDeque<Weak<Wait>>>,
    ticking: Cell<bool>,
    spawner: Spawner,
}

/// One batch's wait, over all its attempts. It ends when it is dropped.
pub struct Wait {
    patience: Rc<Patience>,
    due: Duration,
    over: CancellationToken,
}

impl Patience {
    pub fn new(timeout: Duration, spawner: Spawner) -> Rc<Self> {
        Rc::new(Self {
            timeout,
            counted: Cell::default(),
            counted_before: Cell::default(),
            last_turn: Cell::new(Instant::now()),
            waits: RefCell::default(),
            ticking: Cell::new(false),
            spawner,
        })
    }

    pub fn begin(self: &Rc<Self>, now: Instant) -> Rc<Wait> {
        if self.oldest().is_none() {
            self.last_turn.set(now);
        }
        let due = self.counted_by(now) + self.timeout;
        let wait = Rc::new(Wait { patience: self.clone(), due, over: CancellationToken::new() });
        self.waits.borrow_mut().push_back(Rc::downgrade(&wait));
        if !self.ticking.replace(true) {
            self.spawner.spawn(self.clone().tick());
        }
        wait
    }

    pub fn advance(&self, now: Instant) {
        self.counted_before.set(self.counted.replace(self.counted_by(now)));
        self.last_turn.set(now);
    }

    /// Ends the waits that have run out, and says whether there were any.
    pub fn expire(&self) -> bool {
        let mut any = false;
        while let Some(wait) = self.oldest().filter(|wait| wait.due <= self.counted_before.get()) {
            wait.over.cancel();
            self.waits.borrow_mut().pop_front();
            any = true;
        }
        any
    }

    fn counted_by(&self, now: Instant) -> Duration {
        let gap = now.saturating_duration_since(self.last_turn.get());
        self.counted.get() + gap.min(self.timeout / FEWEST_TURNS)
    }

    fn oldest(&self) -> Option<Rc<Wait>> {
        let mut waits = self.waits.borrow_mut();
        loop {
            match waits.front()?.upgrade() {
                None => waits.pop_front(),
                wait => return wait,
            };
        }
    }

    /// Makes the host turn. One timer serves all batches: setting one would wake the I/O thread.
    async fn tick(self: Rc<Self>) {
        while let Some(left) = self.oldest().map(|wait| wait.left(Instant::now())) {
            let longest = self.timeout / (2 * FEWEST_TURNS);
            tokio::time::sleep(left.min(longest).max(Duration::from_millis(1))).await;
        }
        self.ticking.set(false);
    }
}

impl Wait {
    /// The wait lasts at least this much longer.
    pub fn left(&self, now: Instant) -> Duration {
        self.due.saturating_sub(self.patience.counted_by(now))
    }

    /// `None` if the wait ran out first.
    pub async fn on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.over.run_until_cancelled(future).await
    }

    pub fn timed_out(&self) -> Error {
        let timeout = self.patience.timeout.as_millis();
        Error::new(Code::Timeout, format!("Redis did not answer within {timeout} ms"))
    }
}
