//! The engine and delivery ask this for the time, so that tests can replace it.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use futures::future::LocalBoxFuture;

pub trait Clock {
    fn now(&self) -> Instant;

    /// The time of day, for the fallback.
    fn epoch_ms(&self) -> u64;

    /// The time of day for `memory://`, which the host's fake timers may have moved.
    fn host_epoch_ms(&self) -> u64 {
        self.epoch_ms()
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
}

#[derive(Default)]
pub struct HostClock {
    pub host_epoch_ms: Cell<u64>,
}

impl Clock for HostClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn epoch_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
    }

    fn host_epoch_ms(&self) -> u64 {
        self.host_epoch_ms.get()
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}
