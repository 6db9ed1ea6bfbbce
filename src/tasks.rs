//! Runs futures on the caller's thread, inside the caller's own event loop.
//!
//! Handing a call to another thread and back costs more than deciding it. So sockets are written
//! and read right here. One tokio thread for the whole process only reports that a timer is due,
//! or that a socket is ready where the host's loop is not watching it.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::{Builder, Handle};

use crate::error::{Code, Error, Result};

static REACTOR: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    // The blocking threads look up host names.
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("rate-limit-io".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

type Task = LocalBoxFuture<'static, ()>;

/// Dropping it ends every task.
pub struct Tasks {
    running: FuturesUnordered<Task>,
    spawned: Rc<RefCell<Vec<Task>>>,
    signal: Arc<Signal>,
    reactor: &'static Handle,
}

#[derive(Clone)]
pub struct Spawner(Weak<RefCell<Vec<Task>>>);

impl Spawner {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        if let Some(spawned) = self.0.upgrade() {
            spawned.borrow_mut().push(Box::pin(task));
        }
    }
}

impl Tasks {
    /// `host` is woken, from any thread, when `run` should be called again.
    pub fn new(host: Waker) -> Result<Self> {
        let reactor = REACTOR.as_ref().map_err(|cause| {
            Error::new(Code::Store, "Could not start the I/O thread").caused_by(cause)
        })?;
        let signal = Arc::new(Signal { state: AtomicU8::new(ASLEEP), host });
        Ok(Self { running: FuturesUnordered::new(), spawned: Rc::default(), signal, reactor })
    }

    pub fn spawner(&self) -> Spawner {
        Spawner(Rc::downgrade(&self.spawned))
    }

    /// Runs until every task is waiting.
    pub fn run(&mut self) {
        let _reactor = self.reactor.enter();
        let waker = Waker::from(self.signal.clone());
        let mut context = Context::from_waker(&waker);
        let state = &self.signal.state;
        loop {
            state.store(RUNNING, SeqCst);
            self.running.extend(self.spawned.borrow_mut().drain(..));
            while let Poll::Ready(Some(())) = self.running.poll_next_unpin(&mut context) {}
            if self.spawned.borrow().is_empty()
                && state.compare_exchange(RUNNING, ASLEEP, SeqCst, SeqCst).is_ok()
            {
                return;
            }
        }
    }
}

const ASLEEP: u8 = 0;
const RUNNING: u8 = 1;
const WOKEN: u8 = 2;

/// Passes a wake-up on to the host, unless the tasks are running or about to.
struct Signal {
    state: AtomicU8,
    host: Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == ASLEEP {
            self.host.wake_by_ref();
        }
    }
}
