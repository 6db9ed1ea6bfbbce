//! Holds the Lua script and the memory store to one naive model. `SEEDS=5000` runs it longer.

mod naive;
mod server;
mod subject;
mod trial;

use fastrand::Rng;
use redis_sliding_window_limiter_rs::call::{Action, Demand};
use redis_sliding_window_limiter_rs::engine::Outcome;
use redis_sliding_window_limiter_rs::error::Code;
use redis_sliding_window_limiter_rs::policy::{Policy, Window};
use redis_sliding_window_limiter_rs::store::memory::DEFAULT_BUDGET;

use self::server::Server;
use self::subject::Subject;
use self::trial::{Coverage, Trial, random_policy};

fn for_each_seed(mut trial: impl FnMut(Policy, u64, &mut Coverage)) {
    let mut coverage = Coverage::default();
    for seed in 0..std::env::var("SEEDS").map_or(120, |seeds| seeds.parse().unwrap()) {
        trial(random_policy(&mut Rng::with_seed(seed)), seed, &mut coverage);
    }
    assert!(
        coverage.admissions.min(coverage.refunds).min(coverage.reset_times) > 200,
        "{coverage:?}"
    );
}

#[test]
fn the_script_follows_the_model() {
    let (mut server, mut shared) = (Server::start(), 0);
    for_each_seed(|policy, seed, coverage| {
        Trial::run(Subject::in_redis(policy, &mut server), seed, coverage);
        shared = coverage.shared_admissions;
    });
    assert!(shared > 200);
}

#[test]
fn the_memory_store_follows_the_model() {
    for_each_seed(|policy, seed, coverage| {
        Trial::run(Subject::in_memory(policy, DEFAULT_BUDGET), seed, coverage)
    });
}

#[test]
fn a_full_memory_store_refuses_newcomers_and_forgets_nobody() {
    let policy = Policy { windows: vec![Window { length: 1000, limit: 1 }], block_duration: 0 };
    let mut subject = Subject::in_memory(policy, 64 << 10);
    let take = |key: String| (key, Action::Take(Demand { cost: 1, limits: None }));
    let allowed =
        |outcome: &Outcome| matches!(outcome, Outcome::Decided(decision) if decision.allowed);
    let flood =
        |name: &str| (0..2000).map(|index| take(format!("{name}{index:04}"))).collect::<Vec<_>>();
    subject.run(&[take("limited".into())]);

    let outcomes = subject.run(&flood("a"));
    let admitted = outcomes.iter().take_while(|outcome| allowed(outcome)).count();
    assert!((200..400).contains(&admitted), "{admitted}");
    let is_full = |outcome: &Outcome| matches!(outcome, Outcome::Failed(error) if error.code == Code::StoreFull);
    assert!(outcomes[admitted..].iter().all(is_full));
    assert!(
        matches!(&subject.run(&[take("limited".into())])[0], Outcome::Decided(denial) if !denial.allowed)
    );

    subject.clock.set(subject.clock.get() + 1000);
    assert!(subject.run(&flood("b"))[..admitted].iter().all(allowed));
}
