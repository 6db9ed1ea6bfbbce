//! The script's arguments and replies, as docs/script.md describes them.

use std::rc::Rc;
use std::sync::LazyLock;

use redis::{Cmd, Value};
use smallvec::smallvec;

use super::transport::failure::Failure;
use crate::call::{Action, Demand, Ticket};
use crate::error::{Code, Error};
use crate::policy::Policy;
use crate::store::{Answer, Step, Usage, Verdict};

pub const SOURCE: &str = include_str!("../../../lua/sliding_window.lua");
static SHA: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

/// Members are 64-bit integers, which Redis stores in 8 bytes, and far above any timestamp.
const LOWEST_MEMBER: u64 = 2_000_000_000_000_000_000;
const MEMBER_STARTS: u64 = 7_000_000_000_000_000_000;

/// Below this, a member for each call costs Redis less than a node in the ledger.
const FEWEST_CALLS_TO_SHARE: usize = 32;
/// Up to this, the log has a member for each call, so that the original package counts it right.
const HIGHEST_LIMIT_UNSHARED: u64 = 1000;

/// A step with its tickets, which stay the same however often it is sent.
pub struct Sent {
    pub step: Step,
    pub first_ticket: Ticket,
}

impl Sent {
    /// A member need only be unique within its key, and each one sent costs Redis time.
    pub fn can_lend_ticket_to(&self, next: &Step) -> bool {
        is_bare(&self.step) && is_bare(next) && self.step.key != next.key
    }
}

/// Whether the step is sent as its member alone.
fn is_bare(step: &Step) -> bool {
    matches!(step.action, Action::Take(Demand { cost: 1, limits: None })) && step.tags.len() == 1
}

#[derive(Clone, Copy)]
pub enum Form<'a> {
    Sha,
    Source(&'a str),
}

pub struct Reply {
    pub now: u64,
    /// Empty if the deadline had passed.
    pub answers: Vec<Value>,
}

pub struct ServerFacts {
    pub eviction_policy: Option<String>,
    pub is_cluster: bool,
}

pub struct Script {
    policy: Rc<Policy>,
    first_member: u64,
}

impl Script {
    pub fn new(policy: Rc<Policy>) -> Result<Self, Error> {
        let random = getrandom::u64()
            .map_err(|cause| Error::new(Code::Store, "No random numbers").caused_by(cause))?;
        Ok(Self { policy, first_member: LOWEST_MEMBER + random % MEMBER_STARTS })
    }

    pub fn batch(&self, form: Form<'_>, deadline: u64, retention: u64, batch: &[Sent]) -> Cmd {
        let mut command =
            self.start(form, deadline, retention, batch.iter().map(|sent| &*sent.step.key));
        // The script uses the last step for the keys that have none.
        let repeats = |pair: &&[Sent]| {
            pair[0].first_ticket == pair[1].first_ticket
                && pair[0].can_lend_ticket_to(&pair[1].step)
        };
        let implied = batch.windows(2).rev().take_while(repeats).count();
        for Sent { step, first_ticket } in &batch[..batch.len() - implied] {
            let first = self.first_member + first_ticket;
            match &step.action {
                _ if is_bare(step) => _ = command.arg(first),
                Action::Take(demand) => {
                    let name = if self.shares_member(step) { "share" } else { "take" };
                    self.add_demand(command.arg(name), demand).arg(step.tags.len()).arg(first);
                }
                Action::Peek(demand) => _ = self.add_demand(command.arg("peek"), demand),
                Action::Refund { ticket, keep } => {
                    command.arg("refund").arg(self.first_member + ticket).arg(keep);
                }
                Action::Reset => _ = command.arg("reset"),
            }
        }
        command
    }

    pub fn probe(&self, form: Form<'_>, key: &str) -> Cmd {
        let mut command = self.start(form, 0, self.policy.longest_window(), [key].into_iter());
        command.arg("probe");
        command
    }

    fn start<'a>(
        &self,
        form: Form<'_>,
        deadline: u64,
        retention: u64,
        keys: impl ExactSizeIterator<Item = &'a str>,
    ) -> Cmd {
        let mut command = Cmd::with_capacity(16 + 2 * keys.len(), 128 + 64 * keys.len());
        match form {
            Form::Sha => command.arg("EVALSHA").arg(&*SHA),
            Form::Source(source) => command.arg("EVAL").arg(source),
        };
        command.arg(keys.len());
        keys.for_each(|key| _ = command.arg(key));
        command.arg(deadline).arg(retention).arg(self.policy.block_duration);
        command.arg(self.policy.windows.len());
        for window in &self.policy.windows {
            command.arg(window.length).arg(window.limit);
        }
        command
    }

    fn shares_member(&self, step: &Step) -> bool {
        let Action::Take(demand) = &step.action else { return false };
        step.tags.len() >= FEWEST_CALLS_TO_SHARE
            && demand.windows(&self.policy).all(|window| window.limit > HIGHEST_LIMIT_UNSHARED)
    }

    fn add_demand<'a>(&self, command: &'a mut Cmd, demand: &Demand) -> &'a mut Cmd {
        command.arg(demand.cost);
        demand.windows(&self.policy).fold(command, |command, window| command.arg(window.limit))
    }

    pub fn answer(&self, sent: &Sent, now: u64, value: &Value) -> Result<Answer, Failure> {
        check(value)?;
        let Sent { step, first_ticket } = sent;
        let verdicts = match (&step.action, value) {
            (Action::Reset, _) => return Ok(Answer::Done),
            (Action::Refund { .. }, _) => return Ok(Answer::Refunded(number(value)? == 1)),
            (_, Value::Array(verdicts)) => {
                verdicts.iter().map(verdict).collect::<Result<_, _>>()?
            }
            (_, used) => smallvec![Verdict {
                calls: step.tags.len(),
                allowed: true,
                at: now,
                blocked_until: 0,
                usage: smallvec![Usage { used: number(used)?, room_at: now }],
            }],
        };
        let verdicts: smallvec::SmallVec<[Verdict; 1]> = verdicts;
        let whole = verdicts.iter().map(|verdict| verdict.calls).sum::<usize>() == step.tags.len()
            && verdicts.iter().all(|verdict| verdict.usage.len() == self.policy.windows.len());
        whole
            .then_some(Answer::Verdicts {
                verdicts,
                first_ticket: *first_ticket,
                shared: self.shares_member(step),
            })
            .ok_or_else(Failure::malformed)
    }
}

impl Reply {
    pub fn parse(value: Value, keys: usize) -> Result<Self, Failure> {
        match value {
            Value::Array(mut answers) if answers.len() == 1 || answers.len() == 1 + keys => {
                Ok(Self { now: number(&answers.remove(0))?, answers })
            }
            _ => Err(Failure::malformed()),
        }
    }

    /// Reads the answer to a probe.
    pub fn facts(&self) -> Result<ServerFacts, Failure> {
        let answer = self.answers.first().ok_or_else(Failure::malformed)?;
        check(answer)?;
        let (policy, cluster): (String, String) =
            redis::from_redis_value_ref(answer).map_err(|_| Failure::malformed())?;
        let evicts = !policy.is_empty() && policy != "noeviction";
        Ok(ServerFacts { eviction_policy: evicts.then_some(policy), is_cluster: cluster == "1" })
    }
}

fn check(answer: &Value) -> Result<(), Failure> {
    match answer.as_sequence() {
        Some([Value::BulkString(tag), Value::BulkString(text)]) if tag == b"error" => {
            Err(Failure::from_server(&String::from_utf8_lossy(text)))
        }
        _ => Ok(()),
    }
}

/// The script sends large numbers as text, and some clients turn all numbers into text.
fn number(value: &Value) -> Result<u64, Failure> {
    redis::from_redis_value_ref(value).map_err(|_| Failure::malformed())
}

fn verdict(value: &Value) -> Result<Verdict, Failure> {
    let Some([calls, allowed, at, blocked_until, windows @ ..]) = value.as_sequence() else {
        return Err(Failure::malformed());
    };
    let usage = |pair: &[Value]| Ok(Usage { used: number(&pair[0])?, room_at: number(&pair[1])? });
    Ok(Verdict {
        calls: number(calls)? as usize,
        allowed: number(allowed)? == 1,
        at: number(at)?,
        blocked_until: number(blocked_until)?,
        usage: windows.chunks_exact(2).map(usage).collect::<Result<_, Failure>>()?,
    })
}
