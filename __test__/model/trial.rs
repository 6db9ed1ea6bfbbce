//! One seeded run of random calls, each checked against the model.

use std::collections::HashMap;

use fastrand::Rng;
use redis_sliding_window_limiter_rs::call::{Action, Demand, Ticket};
use redis_sliding_window_limiter_rs::decision::{Decision, Quota};
use redis_sliding_window_limiter_rs::engine::Outcome;
use redis_sliding_window_limiter_rs::policy::{Policy, Window};

use crate::naive::{Expected, NaiveLog};
use crate::subject::Subject;

const BURSTS: usize = 120;
const LARGEST: u64 = (1 << 53) - 1;

pub fn random_policy(rng: &mut Rng) -> Policy {
    let highest = rng.choice([3, 12, 60, 1200, 1_000_000, LARGEST]).unwrap();
    let windows = (0..rng.choice([1, 1, 2, 3]).unwrap()).map(|_| Window {
        length: rng.choice([1, 7, 50, 1000, 2500, 60_000]).unwrap(),
        limit: rng.choice([highest, highest.div_ceil(2), rng.clone().u64(1..=highest)]).unwrap(),
    });
    Policy { windows: windows.collect(), block_duration: rng.choice([0, 0, 0, 5, 3000]).unwrap() }
}

/// How often each kind of case came up, to show that a run wasn't trivial.
#[derive(Debug, Default)]
pub struct Coverage {
    pub admissions: usize,
    pub shared_admissions: usize,
    pub refunds: usize,
    pub reset_times: usize,
}

struct Receipt {
    key: String,
    ticket: Ticket,
    left: u64,
    id: usize,
}

pub struct Trial<'a> {
    subject: Subject<'a>,
    rng: Rng,
    seed: u64,
    coverage: &'a mut Coverage,
    logs: HashMap<String, NaiveLog>,
    receipts: Vec<Receipt>,
    held: HashMap<(String, Ticket), u64>,
}

impl<'a> Trial<'a> {
    pub fn run(subject: Subject<'a>, seed: u64, coverage: &'a mut Coverage) {
        let (logs, receipts, held) = Default::default();
        let mut trial =
            Self { subject, rng: Rng::with_seed(!seed), seed, coverage, logs, receipts, held };
        for _ in 0..BURSTS {
            if let Some((key, demand, denial)) = trial.burst()
                && trial.rng.u8(..6) == 0
            {
                trial.check_reset_time(&key, &demand, &denial);
            }
            let length = trial.rng.choice(&trial.subject.policy.windows).unwrap().length;
            let longest =
                trial.rng.choice([0, 1, 3, length / 40, length / 40, length / 4, length]).unwrap();
            trial.subject.clock.set(trial.subject.clock.get() + trial.rng.u64(..=longest));
        }
    }

    fn random_demand(&mut self) -> Demand {
        let (rng, windows) = (&mut self.rng, &self.subject.policy.windows);
        let limit = windows[0].limit;
        // Some runs keep to cost 1, so that keys stay plain.
        let dearest = match self.seed % 3 {
            0 => 1,
            _ => rng.choice([1, 1, 3, limit / 50, limit / 4, limit + 1]).unwrap().clamp(1, LARGEST),
        };
        let overridden = rng.u8(..6) == 0;
        let limits =
            windows.iter().map(|window| rng.u64(..=LARGEST.min(window.limit * 2))).collect();
        Demand { cost: rng.u64(1..=dearest), limits: overridden.then_some(limits) }
    }

    /// Returns the last call, if it was denied.
    fn burst(&mut self) -> Option<(String, Demand, Decision)> {
        let (mut calls, mut refunds) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(1..8) {
            let key = format!("{}:{}", self.seed, self.rng.u8(..3));
            match self.rng.u8(..100) {
                0 => calls.push((key, Action::Reset)),
                1..10 => calls.push((key, Action::Peek(self.random_demand()))),
                10..35 if !self.receipts.is_empty() => {
                    let recent = self.receipts.len().saturating_sub(30)..self.receipts.len();
                    let receipt = &mut self.receipts[self.rng.usize(recent)];
                    let amount =
                        if self.rng.bool() { receipt.left } else { self.rng.u64(..=receipt.left) };
                    let held = self.held.get_mut(&(receipt.key.clone(), receipt.ticket)).unwrap();
                    (receipt.left, *held) = (receipt.left - amount, *held - amount);
                    calls.push((
                        receipt.key.clone(),
                        Action::Refund { ticket: receipt.ticket, keep: *held },
                    ));
                    refunds.push((receipt.id, amount));
                }
                roll => {
                    let copies = if roll > 96 { 40 } else { self.rng.usize(1..3) };
                    calls.extend(std::iter::repeat_n(
                        (key, Action::Take(self.random_demand())),
                        copies,
                    ));
                }
            }
        }

        let (outcomes, mut refunds, mut last) =
            (self.subject.run(&calls), refunds.into_iter(), None);
        let (policy, now) = (self.subject.policy.clone(), self.subject.clock.get());
        for ((key, action), outcome) in calls.into_iter().zip(outcomes) {
            let context = format!("seed {}, {policy:?}, {action:?} on {key} at {now}", self.seed);
            let log = self.logs.entry(key.clone()).or_default();
            last = None;
            match (&action, outcome) {
                (Action::Reset, Outcome::Done) => *log = NaiveLog::default(),
                (Action::Refund { .. }, Outcome::Refunded(made)) => {
                    let (id, amount) = refunds.next().unwrap();
                    let given = if made { amount } else { 0 };
                    assert_eq!(given, log.refund(&policy, id, amount, now), "{context}");
                    self.coverage.refunds += usize::from(given > 0);
                }
                (Action::Take(demand) | Action::Peek(demand), Outcome::Decided(decision)) => {
                    let id = matches!(action, Action::Take(_)).then_some(self.receipts.len());
                    check_decision(&decision, &log.decide(&policy, demand, now, id), &context);
                    assert_eq!(
                        decision.ticket.is_some(),
                        decision.allowed && id.is_some(),
                        "{context}"
                    );
                    if let (Some(ticket), Some(id)) = (decision.ticket, id) {
                        let within = |window: Window| log.used(window.length, now) <= window.limit;
                        assert!(demand.windows(&policy).all(within), "over the limit: {context}");
                        self.coverage.admissions += 1;
                        let admission = (key.clone(), ticket);
                        self.coverage.shared_admissions +=
                            usize::from(self.held.contains_key(&admission));
                        *self.held.entry(admission).or_default() += demand.cost;
                        self.receipts.push(Receipt { key, ticket, left: demand.cost, id });
                    } else if !decision.allowed && !decision.never_fits {
                        last = Some((key, demand.clone(), decision));
                    }
                }
                (_, outcome) => panic!("{outcome:?}: {context}"),
            }
        }
        last
    }

    /// This needs no model: the store is held to its own word.
    fn check_reset_time(&mut self, key: &str, demand: &Demand, denial: &Decision) {
        let reset_time = denial.quotas[denial.binding].reset_time;
        for (moment, allowed) in [(reset_time - 1, false), (reset_time, true)] {
            self.subject.clock.set(moment);
            let outcomes = self.subject.run(&[(key.into(), Action::Peek(demand.clone()))]);
            let agrees = matches!(&outcomes[0], Outcome::Decided(peek) if peek.allowed == allowed);
            assert!(agrees, "seed {}: {denial:?}, then at {moment} {outcomes:?}", self.seed);
        }
        self.coverage.reset_times += 1;
    }
}

fn check_decision(decision: &Decision, expected: &Expected, context: &str) {
    let Decision { allowed, never_fits, ref quotas, binding, .. } = *decision;
    assert_eq!(Expected { allowed, never_fits, quotas: quotas.to_vec() }, *expected, "{context}");
    let binds = |other: &Quota| match allowed {
        true => quotas[binding].remaining <= other.remaining,
        false => quotas[binding].reset_time >= other.reset_time,
    };
    assert!(never_fits || quotas.iter().all(binds), "the wrong limit binds: {context}");
}
