//! The in-process store, for `memory://` and for the `"memory"` fallback.

mod log;

use std::rc::Rc;
use std::time::{Instant, SystemTime};

use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

use self::log::Log;
use super::{Answer, Notice, Report, Step, Store, Usage, Verdict};
use crate::call::{Action, Demand, Ticket};
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::policy::Policy;

pub const DEFAULT_BUDGET: usize = 256 << 20;

/// A map slot, with its share of spare room, and the allocator's headers.
const BYTES_PER_KEY: usize = 160;

/// For each batch and each new key. More than one, to outrun a stream of new identifiers.
const KEYS_SWEPT: usize = 2;
const KEYS_SWEPT_WHEN_FULL: usize = 64;

pub fn epoch_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// When it is full it refuses what needs more room. It never evicts: then a flood of new
/// identifiers would wipe a limited client's history.
pub struct MemoryStore {
    policy: Rc<Policy>,
    clock: Box<dyn Fn() -> u64>,
    logs: IndexMap<Key, Log, ahash::RandomState>,
    budget: usize,
    bytes: usize,
    full: Error,
    sweep_index: usize,
    next_ticket: Ticket,
    reports: Vec<Report>,
}

impl MemoryStore {
    pub fn new(policy: Rc<Policy>, budget: usize, clock: impl Fn() -> u64 + 'static) -> Self {
        let summary = format!("The in-memory store is full ({} MiB)", budget >> 20);
        Self {
            policy,
            clock: Box::new(clock),
            logs: IndexMap::default(),
            budget,
            bytes: 0,
            full: Error::new(Code::StoreFull, summary),
            sweep_index: 0,
            next_ticket: 0,
            reports: Vec::new(),
        }
    }

    /// Issues tickets from `first` on.
    pub fn with_tickets_from(self, first: Ticket) -> Self {
        Self { next_ticket: first, ..self }
    }

    pub fn answer(&mut self, step: &Step) -> Result<Answer> {
        self.answer_at(step, (self.clock)())
    }

    /// Frees a little of what has expired.
    pub fn tidy(&mut self) {
        if !self.logs.is_empty() {
            self.sweep(KEYS_SWEPT_WHEN_FULL, (self.clock)());
        }
    }

    fn answer_at(&mut self, step: &Step, now: u64) -> Result<Answer> {
        if self.bytes >= self.budget {
            self.sweep(KEYS_SWEPT_WHEN_FULL, now);
        }
        let mut blank = Log::default();
        let (log, before) = match self.logs.get_mut(&step.key) {
            Some(log) => {
                let before = log.heap_bytes();
                (log, Some(before))
            }
            None => (&mut blank, None),
        };
        let (policy, first_ticket) = (&*self.policy, self.next_ticket);
        let start = now.saturating_sub(policy.longest_window());
        log.prune(start);
        let answer = match &step.action {
            Action::Take(demand) => {
                self.next_ticket += step.tags.len() as u64;
                let no_room = self.bytes >= self.budget && log.must_grow();
                if no_room && weigh(log, policy, demand, now).0.allowed {
                    Err(self.full.clone())
                } else {
                    let verdicts = take(log, policy, demand, now, first_ticket, step.tags.len());
                    Ok(Answer::Verdicts { verdicts, first_ticket, shared: false })
                }
            }
            Action::Peek(demand) => {
                let verdicts = smallvec![weigh(log, policy, demand, now).0];
                Ok(Answer::Verdicts { verdicts, first_ticket, shared: false })
            }
            Action::Refund { ticket, keep } => {
                Ok(Answer::Refunded(log.refund(*ticket, *keep, start)))
            }
            Action::Reset => {
                *log = Log::default();
                Ok(Answer::Done)
            }
        };
        self.bytes = self.bytes + log.heap_bytes() - before.unwrap_or(0);
        if !blank.is_empty() {
            self.bytes += BYTES_PER_KEY + step.key.len();
            self.logs.insert(step.key.clone(), blank);
            self.sweep(KEYS_SWEPT, now);
        }
        answer
    }

    fn sweep(&mut self, keys: usize, now: u64) {
        let start = now.saturating_sub(self.policy.longest_window());
        for _ in 0..keys.min(self.logs.len()) {
            self.sweep_index %= self.logs.len();
            let Some((key, log)) = self.logs.get_index_mut(self.sweep_index) else { return };
            self.bytes -= log.heap_bytes();
            log.prune(start);
            if log.is_empty() && log.blocked_until <= now {
                self.bytes -= BYTES_PER_KEY + key.len();
                self.logs.swap_remove_index(self.sweep_index);
            } else {
                self.bytes += log.heap_bytes();
                self.sweep_index += 1;
            }
        }
        if self.logs.len() * 8 + 1024 < self.logs.capacity() {
            self.logs.shrink_to(self.logs.len() * 2);
        }
    }
}

/// The verdict on one call, and how many such calls fit.
fn weigh(log: &Log, policy: &Policy, demand: &Demand, now: u64) -> (Verdict, u64) {
    let blocked_until = if log.blocked_until > now { log.blocked_until } else { 0 };
    let mut fitting = if blocked_until > 0 { 0 } else { u64::MAX };
    let usage = (demand.windows(policy))
        .map(|window| {
            let start = now.saturating_sub(window.length);
            let used = log.used_after(start);
            fitting = fitting.min(window.limit.saturating_sub(used) / demand.cost.max(1));
            let room_at = match window.limit.checked_sub(demand.cost) {
                None => now + window.length,
                Some(room) if used > room => log.last_to_leave(start, room) + window.length,
                Some(_) => now,
            };
            Usage { used, room_at }
        })
        .collect();
    (Verdict { calls: 1, allowed: fitting > 0, at: now, blocked_until, usage }, fitting)
}

fn take(
    log: &mut Log,
    policy: &Policy,
    demand: &Demand,
    now: u64,
    first_ticket: Ticket,
    calls: usize,
) -> SmallVec<[Verdict; 1]> {
    let mut verdicts = SmallVec::new();
    let mut decided = 0;
    while decided < calls {
        let (mut verdict, fitting) = weigh(log, policy, demand, now);
        verdict.calls = calls - decided;
        if verdict.allowed {
            verdict.calls = fitting.min(verdict.calls as u64) as usize;
            for call in decided..decided + verdict.calls {
                verdict.at = log.push(now, first_ticket + call as u64, demand.cost);
            }
        } else if policy.block_duration > 0
            && verdict.blocked_until == 0
            && !demand.never_fits(policy)
        {
            log.blocked_until = now + policy.block_duration;
            verdict.blocked_until = log.blocked_until;
        }
        decided += verdict.calls;
        verdicts.push(verdict);
    }
    verdicts
}

impl Store for MemoryStore {
    /// Nothing else shares these logs, so the policy alone says how long to keep them.
    fn send(&mut self, steps: Vec<Step>, _retention: u64) {
        let (sent, now) = (Instant::now(), (self.clock)());
        self.sweep(KEYS_SWEPT, now);
        for step in steps {
            let answer = self.answer_at(&step, now);
            self.reports.push(Report { step, answer, sent });
        }
    }

    fn poll(&mut self, reports: &mut Vec<Report>, _notices: &mut Vec<Notice>) {
        reports.append(&mut self.reports);
    }
}
