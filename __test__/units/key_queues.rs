use std::collections::HashMap;

use fastrand::Rng;
use redis_sliding_window_limiter_rs::engine::key_queues::{Choice, KeyQueues};
use redis_sliding_window_limiter_rs::model::key::Key;
use redis_sliding_window_limiter_rs::model::operation::{
    Action, CallId, Demand, MOST_CALLS_IN_A_RUN, Operation,
};

use crate::harness::{TAKE, parts};

fn push(queues: &mut KeyQueues, call: CallId, action: Action, keys: &[&str]) {
    queues.push(Operation::new(action, parts(keys, 1), Some(call)), None);
}

/// A take for each list of keys, numbered from 0.
fn queues_of(takes: &[&[&str]]) -> KeyQueues {
    let mut queues = KeyQueues::default();
    (0..).zip(takes).for_each(|(call, keys)| push(&mut queues, call, TAKE, keys));
    queues
}

fn next(queues: &mut KeyQueues, most: u32) -> Vec<Operation> {
    queues.next_batch(0, most, |_, _| Choice::Send(1))
}

fn calls(batch: &[Operation]) -> Vec<CallId> {
    batch.iter().flat_map(|operation| operation.calls.iter().copied()).collect()
}

fn finish(queues: &mut KeyQueues, batch: Vec<Operation>) {
    batch.into_iter().for_each(|operation| queues.finish(operation));
}

#[test]
fn a_key_is_in_one_batch_at_a_time_and_others_do_not_wait_for_it() {
    let mut queues = queues_of(&[&["a"], &["b"], &["a"]]);
    let first = next(&mut queues, 100);
    assert_eq!(calls(&first), [0, 2, 1]);
    push(&mut queues, 3, TAKE, &["a"]);
    push(&mut queues, 4, TAKE, &["c"]);
    assert_eq!(calls(&next(&mut queues, 100)), [4]);
    finish(&mut queues, first);
    assert_eq!(calls(&next(&mut queues, 100)), [3]);
    assert_eq!((queues.calls(), queues.has("a"), queues.has("b")), (2, true, false));
}

#[test]
fn operations_that_share_a_key_travel_in_one_batch() {
    let mut queues = queues_of(&[&["ada", "all"], &["bo", "all"], &["cy", "all"], &["ada", "all"]]);
    assert_eq!(calls(&next(&mut queues, 100)), [0, 1, 2, 3]);
}

#[test]
fn an_operation_waits_for_each_of_its_keys() {
    let mut queues = queues_of(&[&["a"], &["b"], &["a", "b"]]);
    let (first, second) = (next(&mut queues, 1), next(&mut queues, 100));
    assert_eq!((calls(&first), calls(&second)), (vec![0], vec![1]));
    finish(&mut queues, second);
    assert_eq!(calls(&next(&mut queues, 100)), [0; 0]);
    finish(&mut queues, first);
    assert_eq!(calls(&next(&mut queues, 100)), [2]);
}

#[test]
fn one_that_finishes_early_does_not_free_its_key() {
    let mut queues = queues_of(&[&["a"], &["a"]]);
    let mut batch = next(&mut queues, 100);
    push(&mut queues, 2, TAKE, &["a"]);
    queues.finish(batch.pop().unwrap());
    assert_eq!(calls(&next(&mut queues, 100)), [0; 0]);
    finish(&mut queues, batch);
    assert_eq!(calls(&next(&mut queues, 100)), [2]);
}

#[test]
fn a_reset_has_its_key_to_itself() {
    let mut queues = queues_of(&[&["a"]]);
    push(&mut queues, 1, Action::Reset, &["a"]);
    push(&mut queues, 2, TAKE, &["a"]);
    for call in 0..3 {
        let batch = next(&mut queues, 100);
        assert_eq!(calls(&batch), [call]);
        finish(&mut queues, batch);
    }
}

#[test]
fn equal_takes_form_a_run_until_it_is_full_or_sent() {
    let (mut queues, demand) = (queues_of(&[&["a"], &["b"]]), Demand { cost: 1, limits: None });
    assert!(!queues.extend_run("a", &Demand { cost: 2, limits: None }, 2));
    let added = (2..1000).take_while(|call| queues.extend_run("a", &demand, *call)).count();
    assert_eq!(added + 1, MOST_CALLS_IN_A_RUN);
    assert_eq!(next(&mut queues, 100).len(), 2);
    assert!(!queues.extend_run("b", &demand, 1000));
}

#[test]
fn each_key_keeps_its_order_however_batches_are_cut_and_finished() {
    for seed in 0..50 {
        let (mut rng, mut queues) = (Rng::with_seed(seed), KeyQueues::default());
        let (mut pushed, mut sent) = (0, 0);
        let mut out: Vec<(usize, Operation)> = Vec::new();
        let mut last_sent: HashMap<Key, CallId> = HashMap::new();
        for round in 0..2000 {
            if round < 200 {
                let count = rng.usize(1..4);
                let keys = rng.choose_multiple(["a", "b", "c", "d", "e", "f"], count);
                push(&mut queues, pushed, TAKE, &keys);
                pushed += 1;
            }
            for operation in next(&mut queues, rng.u32(..6)) {
                for key in operation.keys() {
                    let call = operation.calls[0];
                    assert!(last_sent.insert(key.clone(), call) < Some(call), "seed {seed}");
                    let mut earlier = out.iter().filter(|(batch, _)| *batch != round);
                    assert!(earlier.all(|(_, other)| other.keys().all(|other| other != key)));
                }
                out.push((round, operation));
                sent += 1;
            }
            if !out.is_empty() && rng.bool() {
                queues.finish(out.swap_remove(rng.usize(..out.len())).1);
            }
        }
        assert_eq!((sent, queues.calls(), queues.has_replays()), (pushed, 0, false), "seed {seed}");
    }
}
