use redis_sliding_window_limiter_rs::engine::{Engine, Fallback};
use redis_sliding_window_limiter_rs::model::error::Code;
use redis_sliding_window_limiter_rs::model::policy::Storage;
use redis_sliding_window_limiter_rs::store::{Notice, State};

use crate::harness::{Harness, LIMIT, TAKE, TURN_MS, failures, submit};

const PROBE_PAUSE_MS: u64 = 100;

fn notices(engine: &mut Engine) -> Vec<String> {
    let name = |notice| match notice {
        Notice::Down { error, fresh: true } => format!("down: {:?}", error.code),
        Notice::Down { .. } => "still down".into(),
        Notice::Up { all: true } => "up".into(),
        other => format!("{other:?}"),
    };
    engine.notices().drain(..).map(name).collect()
}

fn go_down(harness: &Harness, engine: &mut Engine) {
    harness.refuse_writes(true);
    submit(engine, TAKE, ["a"]);
    harness.serve(engine);
    assert_eq!((failures(engine), engine.state()), (vec![Some(Code::OutOfMemory)], State::Down));
}

fn come_back(harness: &Harness, engine: &mut Engine) {
    harness.refuse_writes(false);
    harness.turn(engine, PROBE_PAUSE_MS);
    harness.serve(engine);
    assert_eq!(engine.state(), State::Ready);
}

#[test]
fn a_check_finds_out_the_state_without_a_call() {
    let harness = Harness::new();
    let mut engine = harness.new_engine(Storage::SortedSet, Fallback::Error);
    assert_eq!(engine.state(), State::Connecting);
    for (refuses, state) in [(false, State::Ready), (true, State::Down)] {
        harness.refuse_writes(refuses);
        engine.check(false);
        harness.turn(&mut engine, 0);
        harness.serve(&mut engine);
        assert_eq!(engine.state(), state);
    }
}

#[test]
fn calls_fail_at_once_during_an_outage_and_it_is_announced_once() {
    for storage in [Storage::SortedSet, Storage::Compact] {
        let harness = Harness::new();
        let mut engine = harness.engine_with(storage, Fallback::Error);
        go_down(&harness, &mut engine);
        for _ in 0..5 {
            submit(&mut engine, TAKE, ["a", "b"]);
            assert_eq!(failures(&mut engine), [Some(Code::OutOfMemory); 2]);
            assert!(!harness.relay.has_requests());

            harness.turn(&mut engine, PROBE_PAUSE_MS);
            let probe = harness.only_request();
            assert_eq!(probe.words.last().unwrap(), "probe");
            harness.answer(&mut engine, &probe);
        }
        assert_eq!(notices(&mut engine), ["down: OutOfMemory"]);

        come_back(&harness, &mut engine);
        assert_eq!(notices(&mut engine), ["up"]);
        assert_eq!(harness.take_one(&mut engine, "a"), LIMIT - 1);
        harness.turn(&mut engine, 10 * PROBE_PAUSE_MS);
        assert!(!harness.relay.has_requests());
    }
}

#[test]
fn an_outage_is_fresh_only_if_something_was_decided_since_the_last() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    for _ in 0..2 {
        go_down(&harness, &mut engine);
        come_back(&harness, &mut engine);
    }
    harness.take_one(&mut engine, "a");
    go_down(&harness, &mut engine);
    let expected = ["down: OutOfMemory", "up", "still down", "up", "down: OutOfMemory"];
    assert_eq!(notices(&mut engine), expected);
}

#[test]
fn a_slow_answer_to_an_earlier_probe_ends_an_outage() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    submit(&mut engine, TAKE, ["a"]);
    harness.only_request();
    harness.turns_until_outcome(&mut engine, TURN_MS);
    let first = harness.only_request();
    harness.turn(&mut engine, 500);
    harness.only_request();
    assert_eq!(engine.state(), State::Down);

    harness.answer(&mut engine, &first);
    assert_eq!(notices(&mut engine), ["down: Timeout", "up"]);
}

#[test]
fn an_odd_key_fails_alone() {
    for storage in [Storage::SortedSet, Storage::Compact] {
        let harness = Harness::new();
        let mut engine = harness.engine_with(storage, Fallback::Allow);
        harness.admin::<()>("LPUSH list entry");
        harness.admin::<()>("ZADD set 3e15 entry");
        submit(&mut engine, TAKE, ["list", "set", "a"]);
        harness.serve(&mut engine);
        assert_eq!(failures(&mut engine), [Some(Code::WrongType), Some(Code::BadKey), None]);
        assert_eq!((engine.state(), notices(&mut engine)), (State::Ready, vec![]));
    }
}
