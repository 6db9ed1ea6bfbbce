//! The engine under test, on either store.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use redis_sliding_window_limiter_rs::call::{Action, Tag};
use redis_sliding_window_limiter_rs::engine::{Engine, Fallback, Occasion, Outcome, Sharing};
use redis_sliding_window_limiter_rs::policy::Policy;
use redis_sliding_window_limiter_rs::store::Store;
use redis_sliding_window_limiter_rs::store::memory::MemoryStore;
use redis_sliding_window_limiter_rs::store::redis::transport::relay::Relay;
use redis_sliding_window_limiter_rs::store::redis::{RedisStore, Settings};

use crate::server::Server;

const YEAR_2100: u64 = 4_102_444_800_000;

pub struct Subject<'a> {
    pub policy: Rc<Policy>,
    pub clock: Rc<Cell<u64>>,
    engine: Engine,
    redis: Option<(Rc<Relay>, &'a mut Server)>,
}

impl<'a> Subject<'a> {
    pub fn in_memory(policy: Policy, budget: usize) -> Self {
        let (policy, clock) = (Rc::new(policy), Rc::new(Cell::new(YEAR_2100)));
        let reading = clock.clone();
        let store = MemoryStore::new(policy.clone(), budget, move || reading.get());
        Self { engine: engine(&policy, store), policy, clock, redis: None }
    }

    pub fn in_redis(policy: Policy, server: &'a mut Server) -> Self {
        let (policy, relay) = (Rc::new(policy), Relay::new(String::new(), false));
        let timeout = Duration::from_secs(86_400);
        let settings = Settings {
            policy: policy.clone(),
            timeout,
            spare_key: "",
            host: Waker::noop().clone(),
        };
        let store = RedisStore::new(settings, |_| relay.clone()).unwrap();
        let clock = Rc::new(Cell::new(YEAR_2100));
        Self { engine: engine(&policy, store), policy, clock, redis: Some((relay, server)) }
    }

    /// Makes the calls all at once. The outcomes are in the same order.
    pub fn run(&mut self, calls: &[(String, Action)]) -> Vec<Outcome> {
        self.engine.pump(Occasion::EndOfBurst, |intake| {
            for (tag, (key, action)) in (0..).zip(calls) {
                intake.submit(tag, key, action.clone());
            }
        });
        while self.engine.pending() > 0 {
            self.carry_requests();
            self.engine.pump(Occasion::EndOfBurst, |_| {});
        }
        let mut outcomes: Vec<(Tag, Outcome)> =
            std::iter::from_fn(|| self.engine.next_outcome()).collect();
        outcomes.sort_by_key(|(tag, _)| *tag);
        assert_eq!(outcomes.len(), calls.len());
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn carry_requests(&mut self) {
        let Some((relay, server)) = &mut self.redis else {
            panic!("the memory store made a call wait")
        };
        for request in relay.take_requests() {
            relay.reply(request.id, Ok(server.run(&request.words, self.clock.get())));
            // A second copy must change nothing, unless the batch itself made room for it.
            let makes_room = request.words.iter().any(|word| word == "reset" || word == "refund");
            if request.id % 3 == 0 && !makes_room {
                server.run(&request.words, self.clock.get());
            }
        }
    }
}

fn engine(policy: &Rc<Policy>, store: impl Store + 'static) -> Engine {
    Engine::new(
        policy.clone(),
        Box::new(store),
        Sharing::join(None, policy),
        Fallback::Error,
        false,
    )
}
