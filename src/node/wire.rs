//! Calls and outcomes as rows of numbers, so that a whole batch crosses at once.
//! js/wire.js is the other end.

use indexmap::IndexSet;

use super::values::Problem;
use crate::call::{Action, Demand, Tag};
use crate::engine::{Engine, Intake, Occasion, Outcome};
use crate::error::Error;
use crate::key::KeyBuilder;

const TAKE: u8 = 0;
const PEEK: u8 = 1;
const REFUND: u8 = 2;
const WHOLE_KEY: u8 = 4;
const OWN_LIMITS: u8 = 8;

const DECIDED: f64 = 0.0;
const REFUNDED: f64 = 1.0;
const DONE: f64 = 2.0;
const FAILED: f64 = 3.0;

pub fn occasion(number: u8) -> Occasion {
    match number {
        0 => Occasion::MidBurst,
        1 => Occasion::EndOfBurst,
        _ => Occasion::HostTurned,
    }
}

pub struct Wire {
    keys: KeyBuilder,
    windows: usize,
    /// The errors that rows refer to by index.
    errors: IndexSet<Error>,
}

impl Wire {
    pub fn new(keys: KeyBuilder, windows: usize) -> Self {
        Self { keys, windows, errors: IndexSet::new() }
    }

    /// A row is: tag, verb and flags, the identifier's length, cost (or what a refund keeps),
    /// ticket, and a limit for each window. The identifiers follow one another in `text`.
    pub fn read_calls(
        &mut self,
        rows: &[f64],
        count: usize,
        mut text: &[u16],
        intake: &mut Intake<'_>,
    ) {
        for row in rows.chunks_exact(5 + self.windows).take(count) {
            let &[tag, flags, length, amount, ticket, ref limits @ ..] = row else { return };
            let Some(identifier) = text.split_off(..length as usize) else { return };
            let (tag, flags, amount) = (tag as Tag, flags as u8, amount as u64);
            let demand = || Demand {
                cost: amount,
                limits: (flags & OWN_LIMITS != 0)
                    .then(|| limits.iter().map(|limit| *limit as u64).collect()),
            };
            let action = match flags & 3 {
                TAKE => Action::Take(demand()),
                PEEK => Action::Peek(demand()),
                REFUND => Action::Refund { ticket: ticket as u64, keep: amount },
                _ => Action::Reset,
            };
            match flags & WHOLE_KEY {
                0 => intake.submit(tag, self.keys.build(identifier), action),
                _ => intake.submit(tag, &String::from_utf16_lossy(identifier), action),
            }
        }
    }

    /// A row is: tag, kind, a value (a decision's flags, 1 for a refund made, or an error's index),
    /// then a decision's time, ticket, binding window, and three numbers for each window.
    /// Returns how many were written.
    pub fn write_outcomes(&mut self, engine: &mut Engine, rows: &mut [f64]) -> usize {
        let outcomes = std::iter::from_fn(|| engine.next_outcome());
        let mut written = 0;
        for (row, (tag, outcome)) in rows.chunks_exact_mut(6 + 3 * self.windows).zip(outcomes) {
            let (kind, value) = match outcome {
                Outcome::Decided(decision) => {
                    let ticket = decision.ticket.map_or(-1.0, |ticket| ticket as f64);
                    row[3..6].copy_from_slice(&[
                        decision.at as f64,
                        ticket,
                        decision.binding as f64,
                    ]);
                    for (cells, quota) in row[6..].chunks_exact_mut(3).zip(&decision.quotas) {
                        cells.copy_from_slice(
                            &[quota.remaining, quota.reset_time, quota.limit].map(|n| n as f64),
                        );
                    }
                    let flags = u8::from(decision.allowed)
                        | u8::from(decision.degraded) << 1
                        | u8::from(decision.never_fits) << 2;
                    (DECIDED, flags.into())
                }
                Outcome::Refunded(found) => (REFUNDED, u8::from(found).into()),
                Outcome::Done => (DONE, 0.0),
                Outcome::Failed(error) => (FAILED, self.errors.insert_full(error).0 as f64),
            };
            row[..3].copy_from_slice(&[tag.into(), kind, value]);
            written += 1;
        }
        written
    }

    pub fn take_errors(&mut self) -> Vec<Problem> {
        self.errors.drain(..).map(Problem::from).collect()
    }
}
