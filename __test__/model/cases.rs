//! Histories that random trials seldom reach, written out as script calls.

use redis::{Script, Value};
use redis_sliding_window_limiter_rs::model::policy::Storage::{self, Compact, SortedSet};
use redis_sliding_window_limiter_rs::store::redis::format::Format;

use crate::server::Server;

const START: u64 = 4_102_444_800_000;
const WINDOW: u64 = 1_000_000;
const LIMIT: u64 = 5000;
const FIRST_WRITER: u64 = 2_000_000_000_000_000_000;
const SECOND_WRITER: u64 = 3_000_000_000_000_000_000;

/// One key with one window.
struct Key {
    server: Server,
    now: u64,
    block_duration: u64,
}

impl Key {
    fn new() -> Self {
        Self { server: Server::start(), now: START, block_duration: 0 }
    }

    /// Returns the steps' answers.
    fn run(&mut self, storage: Storage, steps: &[&str]) -> Vec<Value> {
        let sha = Script::new(Format::of(storage).script).get_hash().to_owned();
        let keys = format!("{}{}", steps.len(), " key".repeat(steps.len()));
        let policy = format!("{WINDOW} {} 1 {WINDOW} {LIMIT}", self.block_duration);
        let line = format!("EVALSHA {sha} {keys} 0 {policy} {}", steps.join(" "));
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        self.server.run(&words, self.now).0.into_sequence().unwrap().split_off(1)
    }

    fn verdict(&mut self, storage: Storage, step: &str) -> Vec<u64> {
        let answer = self.run(storage, &[step]).remove(0);
        redis::from_redis_value::<Vec<Vec<u64>>>(answer).unwrap().remove(0)
    }

    fn used(&mut self) -> u64 {
        self.verdict(SortedSet, &format!("peek 1 {LIMIT}"))[4]
    }

    /// One unit each millisecond.
    fn fill(&mut self, storage: Storage, members: std::ops::Range<u64>) {
        for member in members {
            self.now += 1;
            self.run(storage, &[&member.to_string()]);
        }
    }

    fn give_back(&mut self, member: u64, at: u64, units: u64) -> Value {
        let (refund, seen) = (FIRST_WRITER + 9000 + member % 1000, at * 1000 + 999);
        let step = format!("giveback 0 {refund} {member} {at} {seen} {units} 0 0");
        self.run(Compact, &[&step]).remove(0)
    }
}

#[test]
fn a_shared_admission_is_charged_once_across_a_refund_and_a_conversion() {
    let (mut key, step) = (Key::new(), format!("share 2 {LIMIT} 40 {FIRST_WRITER}"));
    key.run(SortedSet, &[&step]);
    key.run(SortedSet, &[&format!("refund {FIRST_WRITER} 50")]);
    for _ in 0..2 {
        assert_eq!(key.verdict(SortedSet, &step)[..3], [40, 1, START]);
        key.fill(Compact, SECOND_WRITER..SECOND_WRITER + 1);
    }
    assert_eq!(key.used(), 51);
}

#[test]
fn a_run_whose_first_call_was_refunded_charges_no_other_again() {
    let (mut key, step) = (Key::new(), format!("take 5 {LIMIT} 3 {FIRST_WRITER}"));
    key.run(SortedSet, &[&step]);
    key.run(SortedSet, &[&format!("refund {FIRST_WRITER} 0")]);
    key.run(SortedSet, &[&step]);
    assert_eq!(key.used(), 15);
}

#[test]
fn the_oldest_admission_of_a_long_sorted_set_can_be_refunded_after_its_conversion() {
    let mut key = Key::new();
    key.fill(SortedSet, FIRST_WRITER..FIRST_WRITER + 200);
    key.fill(Compact, SECOND_WRITER..SECOND_WRITER + 1);
    assert_eq!(key.give_back(FIRST_WRITER, START + 1, 1), Value::Int(1));
    assert_eq!(key.used(), 200);
}

#[test]
fn admissions_of_the_first_millisecond_can_be_refunded_after_a_merge() {
    let mut key = Key::new();
    for member in [FIRST_WRITER, FIRST_WRITER + 1] {
        key.run(Compact, &[&format!("take 7 {LIMIT} 1 {member}")]);
    }
    key.run(Compact, &[&format!("take 20 {LIMIT} 1 {}", FIRST_WRITER + 2)]);
    key.fill(Compact, SECOND_WRITER..SECOND_WRITER + 300);
    key.give_back(FIRST_WRITER + 2, START, 20);
    assert_eq!(key.used(), 314);
}

#[test]
fn a_denial_that_starts_a_block_gives_a_true_reset_time() {
    // A compact log of about this length is due its second merge.
    for (storage, count) in [(SortedSet, 300), (Compact, 228), (Compact, 229), (Compact, 230)] {
        let mut key = Key::new();
        key.block_duration = 1;
        key.fill(storage, FIRST_WRITER..FIRST_WRITER + count);
        let denial = key.verdict(Compact, &format!("take 1 150 1 {SECOND_WRITER}"));
        let later = key.verdict(Compact, "peek 1 150");
        assert_eq!((denial[1], denial[5]), (0, later[5]), "{storage:?}, {count}");
    }
}
