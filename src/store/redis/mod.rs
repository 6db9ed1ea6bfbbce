//! The Redis store, over any transport: our own connections or the user's client.

mod courier;
mod health;
mod monitor;
mod patience;
pub mod script;
mod server_clock;
pub mod transport;

use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::courier::Courier;
use self::monitor::Monitor;
use self::patience::Patience;
use self::script::{Script, Sent};
pub use self::transport::Transport;
use super::{Notice, Report, State, Step, Store};
use crate::call::{Action, Ticket};
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::tasks::{Spawner, Tasks};

pub struct Settings<'a> {
    pub policy: Rc<Policy>,
    pub timeout: Duration,
    /// A key that belongs to no identifier, for probes.
    pub spare_key: &'a str,
    /// Woken, from any thread, when the store should be polled.
    pub host: Waker,
}

pub struct RedisStore {
    tasks: Tasks,
    courier: Rc<Courier>,
    monitor: Rc<Monitor>,
    patience: Rc<Patience>,
    next_ticket: Ticket,
}

impl RedisStore {
    pub fn new(
        settings: Settings<'_>,
        transport: impl FnOnce(Spawner) -> Result<Rc<dyn Transport>>,
    ) -> Result<Self> {
        let tasks = Tasks::new(settings.host)?;
        let patience = Patience::new(settings.timeout, tasks.spawner());
        let script = Script::new(settings.policy)?;
        let monitor =
            Monitor::new(transport(tasks.spawner())?, script, settings.spare_key, tasks.spawner());
        Ok(Self {
            tasks,
            courier: Courier::new(monitor.clone()),
            monitor,
            patience,
            next_ticket: 0,
        })
    }

    /// Connects ahead of the first call.
    pub fn warm_up(self) -> Self {
        self.monitor.warm_up();
        self
    }
}

impl Store for RedisStore {
    fn send(&mut self, steps: Vec<Step>, retention: u64) {
        let mut batch: Vec<Sent> = Vec::with_capacity(steps.len());
        for step in steps {
            let lender = batch.last().filter(|last| last.can_lend_ticket_to(&step));
            let first_ticket = lender.map_or(self.next_ticket, |lender| lender.first_ticket);
            if lender.is_none() && matches!(step.action, Action::Take(_)) {
                self.next_ticket += step.tags.len() as u64;
            }
            batch.push(Sent { step, first_ticket });
        }
        self.courier.dispatch(batch, retention, self.patience.begin(Instant::now()));
    }

    fn poll(&mut self, reports: &mut Vec<Report>, notices: &mut Vec<Notice>) {
        // Replies come first: one that is already here is in time.
        self.tasks.run();
        if self.patience.expire() {
            self.tasks.run();
        }
        self.courier.collect(reports);
        notices.append(&mut self.monitor.health.borrow_mut().notices);
    }

    fn host_turned(&mut self) {
        self.patience.advance(Instant::now());
    }

    fn outage(&self, key: &str) -> Option<Error> {
        self.monitor.health.borrow().outage(|| self.monitor.transport.node_of(key))
    }

    fn state(&self) -> State {
        self.monitor.health.borrow().state()
    }
}
