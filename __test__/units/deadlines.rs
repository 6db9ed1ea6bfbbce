use redis_sliding_window_limiter_rs::engine::Fallback;
use redis_sliding_window_limiter_rs::model::error::Code;
use redis_sliding_window_limiter_rs::model::policy::Storage;

use crate::harness::{Harness, LIMIT, TAKE, TIMEOUT_MS, TURN_MS, failures, submit};

/// The whole timeout, and one more turn to read a reply that has come in.
const TURNS_TO_TIME_OUT: usize = 9;

#[test]
fn an_unanswered_call_times_out() {
    let harness = Harness::new();
    for mut engine in [harness.engine(), harness.new_engine(Storage::SortedSet, Fallback::Error)] {
        submit(&mut engine, TAKE, ["a"]);
        assert_eq!(harness.turns_until_outcome(&mut engine, TURN_MS), TURNS_TO_TIME_OUT);
        assert_eq!(failures(&mut engine), [Some(Code::Timeout)]);
    }
}

#[test]
fn idle_time_does_not_count_against_the_next_call() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    harness.clock.advance(TIMEOUT_MS / 2);
    submit(&mut engine, TAKE, ["a"]);
    assert_eq!(harness.turns_until_outcome(&mut engine, TURN_MS), TURNS_TO_TIME_OUT);
}

#[test]
fn a_blocked_host_loop_is_not_a_timeout() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    submit(&mut engine, TAKE, ["a"]);
    let request = harness.only_request();
    (0..3).for_each(|_| harness.turn(&mut engine, 100 * TIMEOUT_MS));
    harness.answer(&mut engine, &request);
    assert_eq!(failures(&mut engine), [None]);
}

#[test]
fn a_loop_that_is_always_blocked_still_times_out() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    submit(&mut engine, TAKE, ["a"]);
    assert_eq!(harness.turns_until_outcome(&mut engine, 100 * TIMEOUT_MS), 5);
    assert_eq!(failures(&mut engine), [Some(Code::Timeout)]);
}

#[test]
fn a_call_waits_on_while_earlier_requests_are_answered() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    (0..12).for_each(|key| submit(&mut engine, TAKE, [key.to_string()]));
    let requests = harness.relay.take_requests();
    assert_eq!(requests.len(), 12);
    for request in &requests[..11] {
        (0..6).for_each(|_| harness.turn(&mut engine, TURN_MS));
        harness.answer(&mut engine, request);
        assert_eq!(failures(&mut engine), [None]);
    }
    assert_eq!(harness.turns_until_outcome(&mut engine, TURN_MS), TURNS_TO_TIME_OUT);
    assert_eq!(failures(&mut engine), [Some(Code::Timeout)]);
}

#[test]
fn a_call_that_is_overtaken_gets_no_more_time() {
    let harness = Harness::new();
    let mut engine = harness.engine();
    submit(&mut engine, TAKE, ["lost"]);
    harness.only_request();
    for _ in 1..TURNS_TO_TIME_OUT {
        harness.turn(&mut engine, TURN_MS);
        submit(&mut engine, TAKE, ["later"]);
        harness.answer(&mut engine, &harness.only_request());
        assert_eq!(failures(&mut engine), [None]);
    }
    harness.turn(&mut engine, TURN_MS);
    assert_eq!(failures(&mut engine), [Some(Code::Timeout)]);
}

#[test]
fn a_call_whose_reply_was_lost_is_sent_again_and_charged_once() {
    for storage in [Storage::SortedSet, Storage::Compact] {
        let harness = Harness::new();
        let mut engine = harness.engine_with(storage, Fallback::Error);
        submit(&mut engine, TAKE, ["a"]);
        let request = harness.only_request();
        harness.execute(&request).unwrap();
        harness.relay.reply(request.id, Err("Connection is closed.".into()));
        harness.turn(&mut engine, 0);
        harness.serve(&mut engine);
        assert_eq!(failures(&mut engine), [None]);
        assert_eq!(harness.take_one(&mut engine, "a"), LIMIT - 2);
    }
}
