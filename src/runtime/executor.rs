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
use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::model::error::{Code, Error, Result};

static IO_THREAD: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    // The blocking threads look up host names.
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("rate-limit-io".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

type Task = LocalBoxFuture<'static, ()>;

/// One for each host thread. Dropping it ends every task.
pub struct Executor {
    running: FuturesUnordered<Task>,
    spawned: Rc<RefCell<Vec<Task>>>,
    spawner: Spawner,
    signal: Arc<Signal>,
    io_thread: &'static Handle,
}

impl Executor {
    /// `host` is woken, from any thread, when there are tasks to run.
    pub fn new(host: Waker) -> Result<Self> {
        let io_thread = IO_THREAD.as_ref().map_err(|cause| {
            Error::new(Code::Store, "Could not start the I/O thread").caused_by(cause)
        })?;
        let (signal, spawned) = (Arc::new(Signal { state: ASLEEP.into(), host }), Rc::default());
        let spawner =
            Spawner { spawned: Rc::downgrade(&spawned), waker: signal.clone().into(), scope: None };
        Ok(Self { running: FuturesUnordered::new(), spawned, spawner, signal, io_thread })
    }

    pub fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }

    /// From here until `try_sleep` succeeds, a wake-up doesn't disturb the host.
    pub fn wake_up(&self) -> EnterGuard<'static> {
        let _ = self.signal.state.compare_exchange(ASLEEP, RUNNING, SeqCst, SeqCst);
        self.io_thread.enter()
    }

    /// Runs until every task is waiting.
    pub fn run(&mut self) {
        let mut context = Context::from_waker(&self.spawner.waker);
        while self.signal.state.swap(RUNNING, SeqCst) == WOKEN {
            self.running.extend(self.spawned.borrow_mut().drain(..));
            while let Poll::Ready(Some(())) = self.running.poll_next_unpin(&mut context) {}
        }
    }

    /// Fails if a task has been woken since the last `run`.
    pub fn try_sleep(&self) -> bool {
        self.signal.state.compare_exchange(RUNNING, ASLEEP, SeqCst, SeqCst).is_ok()
    }
}

#[derive(Clone)]
pub struct Spawner {
    spawned: Weak<RefCell<Vec<Task>>>,
    waker: Waker,
    scope: Option<CancellationToken>,
}

impl Spawner {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let Some(spawned) = self.spawned.upgrade() else { return };
        // Boxed first, since each wrapper would hold, and copy, a large future once more.
        let task: Task = Box::pin(task);
        spawned.borrow_mut().push(match self.scope.clone() {
            Some(scope) => Box::pin(async move { _ = scope.run_until_cancelled(task).await }),
            None => task,
        });
        self.waker.wake_by_ref();
    }

    /// A spawner whose tasks end when the guard is dropped.
    pub fn scoped(&self) -> (Self, DropGuard) {
        let scope = CancellationToken::new();
        (Self { scope: Some(scope.clone()), ..self.clone() }, scope.drop_guard())
    }
}

const ASLEEP: u8 = 0;
const RUNNING: u8 = 1;
const WOKEN: u8 = 2;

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
