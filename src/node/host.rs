//! What all the limiters of one JavaScript thread share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use napi::Env;
use napi::bindgen_prelude::{Function, Object};
use napi_derive::napi;

use super::connection::Connection;
use super::js_waker::JsWaker;
use crate::model::error::{Error, Result};
use crate::runtime::clock::HostClock;
use crate::runtime::executor::Executor;
use crate::store::redis::delivery::Server;
use crate::store::redis::transport::network::Watcher;

pub struct Host {
    pub executor: Rc<Executor>,
    pub clock: Rc<HostClock>,
    js_waker: Rc<JsWaker>,
    watcher: Option<Rc<dyn Watcher>>,
    /// By `Connection::sharing_key`. A server's connections close with its last limiter.
    servers: RefCell<HashMap<String, Weak<Server>>>,
    busy_engines: Cell<usize>,
}

impl Host {
    pub fn server_for(&self, connection: Connection) -> Result<Rc<Server>> {
        let key = connection.sharing_key();
        if let Some(server) = self.servers.borrow().get(&key).and_then(Weak::upgrade) {
            return Ok(server);
        }
        let transport =
            connection.open(self.watcher.clone(), self.executor.connection_spawner())?;
        let (server, mut servers) =
            (Server::new(transport, self.clock.clone()), self.servers.borrow_mut());
        servers.retain(|_, server| server.strong_count() > 0);
        servers.insert(key, Rc::downgrade(&server));
        Ok(server)
    }

    /// Pending calls hold the process open, and nothing else does.
    pub fn count_busy_engine(&self, change: isize) {
        self.busy_engines.set(self.busy_engines.get().saturating_add_signed(change));
        self.js_waker.hold_process(self.busy_engines.get() > 0);
    }
}

pub fn thrown(error: Error) -> napi::Error {
    napi::Error::from_reason(&*error.summary)
}

#[napi]
pub struct NativeHost(pub(super) Rc<Host>);

#[napi]
impl NativeHost {
    /// `wake` is called when `nextWoken` has something to do. `has_libuv` is false in runtimes that
    /// only pose as Node.
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: &Env,
        wake: Function<'_, (), ()>,
        resource: Object<'_>,
        has_libuv: bool,
    ) -> napi::Result<Self> {
        let js_waker = Rc::new(JsWaker::new(env, wake, resource)?);
        #[cfg(unix)]
        let watcher = has_libuv
            .then(|| super::uv::EventLoop::of(env, Rc::downgrade(&js_waker)))
            .flatten()
            .map(|event_loop| Rc::new(event_loop) as _);
        #[cfg(not(unix))]
        let (watcher, _) = (None, has_libuv);
        let executor = Executor::new(js_waker.waker()).map_err(thrown)?;
        let (clock, servers, busy_engines) = Default::default();
        Ok(Self(Rc::new(Host { executor, clock, js_waker, watcher, servers, busy_engines })))
    }

    /// The id of an engine that should be run, or 0 once there is none.
    #[napi(catch_unwind)]
    pub fn next_woken(&self) -> u32 {
        self.0.executor.next_woken().unwrap_or(0)
    }
}
