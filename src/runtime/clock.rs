//! The engine and delivery ask this for the time, so that tests can replace it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::LocalBoxFuture;

pub trait Clock {
    fn now(&self) -> Instant;

    /// The time of day, for logs that are kept in this process.
    fn epoch_ms(&self) -> u64;

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
}

/// The host tells it the time of day, so that the host's fake timers move it.
#[derive(Default)]
pub struct HostClock {
    pub epoch_ms: Cell<u64>,
}

impl Clock for HostClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn epoch_ms(&self) -> u64 {
        self.epoch_ms.get()
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}
