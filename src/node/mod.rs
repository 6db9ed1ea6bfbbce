//! The binding: the only place that knows about Node.

// napi registers nothing in a test build.
#![cfg_attr(test, allow(dead_code))]

mod connection;
mod credentials;
mod setup;
#[cfg(unix)]
mod uv;
mod values;
mod wake;
mod wire;

use std::rc::Rc;

use napi::Env;
use napi::bindgen_prelude::{Float64ArraySlice, Function, Object, Unknown, Utf16String};
use napi_derive::napi;

use self::setup::{Assembly, Config, assemble};
use self::values::{News, Problem, Request, SlotRange, Stats, redis_value};
use self::wake::Doorbell;
use self::wire::Wire;
use crate::engine::Engine;
use crate::key::KeyBuilder;
use crate::store::State;
use crate::store::redis::transport::relay::Relay;

/// Set in what `pump` returns, above the number of outcomes.
const HAS_NEWS: u32 = 1 << 16;
const HAS_REQUESTS: u32 = 1 << 17;

/// The reply, an answer, and a verdict.
const REPLY_DEPTH: u8 = 3;

#[napi(catch_unwind)]
pub fn ip_key(address: String, subnet: Option<u8>) -> Option<String> {
    crate::address::ip_key(&address, subnet)
}

#[napi(catch_unwind)]
pub fn build_key(prefix: String, identifier: Utf16String) -> String {
    KeyBuilder::new(&prefix).build(&identifier).to_owned()
}

struct Running {
    engine: Engine,
    wire: Wire,
    relay: Option<Rc<Relay>>,
    doorbell: Rc<Doorbell>,
}

#[napi]
pub struct NativeEngine {
    running: Option<Running>,
    /// Whether a limiter with another policy writes to the same keys.
    #[napi(readonly)]
    pub shares_log: bool,
    /// The names in the URL's query that mean nothing to us.
    #[napi(readonly)]
    pub ignored_parameters: Vec<String>,
}

#[napi]
impl NativeEngine {
    /// `wake` is called when `pump` has work to do. Throws only for an option that is wrong.
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: &Env,
        config: Config,
        wake: Function<'_, (), ()>,
        resource: Object<'_>,
    ) -> napi::Result<Self> {
        let doorbell = Rc::new(Doorbell::new(env, wake, resource)?);
        let (keys, windows) = (KeyBuilder::new(&config.prefix), config.windows.len());
        #[cfg(unix)]
        let watcher = config
            .has_libuv
            .then(|| uv::EventLoop::of(env, Rc::downgrade(&doorbell)))
            .flatten()
            .map(|host| Rc::new(host) as _);
        #[cfg(not(unix))]
        let watcher = None;
        let Assembly { engine, relay, shares_log, ignored_parameters } =
            assemble(env, config, keys.prefix(), doorbell.waker(), watcher)
                .map_err(|error| napi::Error::from_reason(&*error.summary))?;
        let running = Running { engine, wire: Wire::new(keys, windows), relay, doorbell };
        Ok(Self { running: Some(running), shares_log, ignored_parameters })
    }

    /// Hands in `count` calls, and fills `outcomes` with those that have settled.
    #[napi(catch_unwind)]
    pub fn pump(
        &mut self,
        occasion: u8,
        count: u32,
        calls: &[f64],
        identifiers: Utf16String,
        mut outcomes: Float64ArraySlice<'_>,
    ) -> u32 {
        let Some(Running { engine, wire, relay, doorbell }) = &mut self.running else { return 0 };
        engine.pump(wire::occasion(occasion), |intake| {
            wire.read_calls(calls, count as usize, &identifiers, intake)
        });
        doorbell.hold_process(engine.pending() > 0);
        let has_requests = relay.as_ref().is_some_and(|relay| relay.has_requests());
        // SAFETY: no JavaScript runs while we write, and `calls` is another array.
        wire.write_outcomes(engine, unsafe { outcomes.as_mut() }) as u32
            | if engine.has_notices() { HAS_NEWS } else { 0 }
            | if has_requests { HAS_REQUESTS } else { 0 }
    }

    /// The errors that the last outcomes refer to.
    #[napi(catch_unwind)]
    pub fn take_errors(&mut self) -> Vec<Problem> {
        self.running.as_mut().map(|running| running.wire.take_errors()).unwrap_or_default()
    }

    #[napi(catch_unwind)]
    pub fn take_news(&mut self) -> Vec<News> {
        let notices = self.running.iter_mut().flat_map(|running| running.engine.take_notices());
        notices.map(News::from).collect()
    }

    #[napi(catch_unwind)]
    pub fn take_requests(&self) -> Vec<Request> {
        let requests = self.relay().into_iter().flat_map(Relay::take_requests);
        requests.map(|request| Request { id: request.id, words: request.words }).collect()
    }

    #[napi(catch_unwind)]
    pub fn resolve_request(&self, id: u32, reply: Unknown<'_>) {
        let reply = redis_value(reply, REPLY_DEPTH).unwrap_or(redis::Value::Nil);
        self.relay().inspect(|relay| relay.reply(id, Ok(reply)));
    }

    #[napi(catch_unwind)]
    pub fn reject_request(&self, id: u32, message: String) {
        self.relay().inspect(|relay| relay.reply(id, Err(message)));
    }

    #[napi(catch_unwind)]
    pub fn set_slots(&self, ranges: Vec<SlotRange>) {
        let ranges = ranges.into_iter().map(|range| (range.first..=range.last, range.node));
        self.relay().inspect(|relay| relay.set_slots(ranges));
    }

    /// `null` once closed.
    #[napi(catch_unwind)]
    pub fn stats(&self) -> Option<Stats> {
        let engine = &self.running.as_ref()?.engine;
        let counters = engine.counters();
        Some(Stats {
            allowed: counters.allowed as f64,
            denied: counters.denied as f64,
            degraded: counters.degraded as f64,
            failed: counters.failed as f64,
            cached: counters.cached as f64,
            state: match engine.state() {
                State::Connecting => "connecting",
                State::Ready => "ready",
                State::Down => "down",
            },
        })
    }

    /// Closes every connection now. Garbage collection would do the same.
    #[napi(catch_unwind)]
    pub fn close(&mut self) {
        self.running = None;
    }

    fn relay(&self) -> Option<&Relay> {
        self.running.as_ref()?.relay.as_deref()
    }
}
