//! Operations as the script's arguments.

use std::rc::Rc;

use redis::Cmd;

use super::{DECIDE, ScriptForm, UPGRADE};
use crate::model::limiter::Limiter;
use crate::model::operation::{Action, Operation, Part, Verb};

/// What the script may assume of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hosting {
    Server,
    /// Its keys may have been moved from another node.
    Cluster,
    /// A proxy may rewrite the first key alone, so the script is to use that one throughout.
    OneKey,
}

pub struct Batch<'a> {
    pub operations: &'a [Operation],
    pub hosting: Hosting,
    /// These two are on the server's clock. From the deadline on, the script must do nothing.
    pub now: u64,
    pub deadline: u64,
}

/// A command that fails unless the key's server could decide.
pub fn probe(form: ScriptForm, key: &str) -> Cmd {
    let mut command = DECIDE.command(form, 1);
    command.arg(key).arg(&["0", "server", "0", "probe", "1", "1", "0", "1", "0", "0", "0", "0"]);
    command
}

/// Rewrites a key of an earlier format. For an operation that only looks, it answers in its place.
pub fn upgrade(form: ScriptForm, operation: &Operation, Part { limiter, key, .. }: &Part) -> Cmd {
    let mut command = UPGRADE.command(form, 1);
    command.arg(&**key);
    match operation.action {
        Action::History { .. } => command.arg("look"),
        _ => command.arg(if limiter.policy.holds { limiter.policy.longest_window() } else { 0 }),
    };
    command
}

pub fn batch(form: ScriptForm, Batch { operations, hosting, now, deadline }: Batch<'_>) -> Cmd {
    let mut command = DECIDE.command(form, operations.iter().map(|each| each.parts.len()).sum());
    operations.iter().flat_map(Operation::keys).for_each(|key| _ = command.arg(&**key));
    command.arg(deadline);
    let word = match hosting {
        Hosting::Server => "server",
        Hosting::Cluster => "cluster",
        Hosting::OneKey => "onekey",
    };
    let groups: Vec<_> = operations.chunk_by(has_same_heading).collect();
    if let [[first, rest @ ..]] = groups[..]
        && let Some(part) = plain_call_of(first)
        && rest.iter().all(|each| each.member == first.member && plain_call_of(each).is_some())
    {
        let Limiter { policy, cells, caller, .. } = &*part.limiter;
        let window = &policy.windows[0];
        command.arg(window.length).arg(policy.block_duration).arg(1);
        command.arg(window.length).arg(part.limits().next()).arg(first.member);
        command.arg(word).arg(first.first_sent).arg(cells).arg(caller).arg(&window.name);
        return command;
    }
    let mut policies: Vec<&Part> = Vec::new();
    for part in groups.iter().flat_map(|same| &same[0].parts) {
        if !policies.iter().any(|known| has_same_policy(known, part)) {
            policies.push(part);
        }
    }
    command.arg(word).arg(policies.len());
    policies.iter().for_each(|part| add_policy(&mut command, part, now));
    for steps in groups {
        add_heading(&mut command, steps, &policies);
        steps.iter().for_each(|operation| add_step(&mut command, operation));
    }
    command
}

/// The part of an operation that the script's shortest form can say.
fn plain_call_of(operation: &Operation) -> Option<&Part> {
    operation.lone_take().filter(|Part { limiter, demand, .. }| {
        matches!(&limiter.policy.windows[..], [window] if window.period.is_none())
            && (operation.calls(), demand.cost, retention_of(limiter)) == (1, 1, 0)
    })
}

fn has_same_policy(a: &Part, b: &Part) -> bool {
    Rc::ptr_eq(&a.limiter, &b.limiter)
        && (&a.demand.limits, a.demand.anchor) == (&b.demand.limits, b.demand.anchor)
}

/// Whether the two differ only in their keys, ids, amounts and extras.
fn has_same_heading(a: &Operation, b: &Operation) -> bool {
    let shape = |it: &Operation| (it.calls(), it.first_sent, it.parts.len(), extras_in(&it.action));
    name_of(&a.action) == name_of(&b.action)
        && shape(a) == shape(b)
        && a.parts.iter().zip(&b.parts).all(|(a, b)| has_same_policy(a, b))
}

/// The longer window of another limiter with the same keys, or 0.
fn retention_of(Limiter { policy, group, .. }: &Limiter) -> u64 {
    Some(group.retention()).filter(|longest| *longest > policy.longest_window()).unwrap_or(0)
}

fn add_policy(command: &mut Cmd, part: &Part, now: u64) {
    let Limiter { policy, cells, caller, .. } = &*part.limiter;
    command.arg(retention_of(&part.limiter)).arg(policy.block_duration).arg(policy.windows.len());
    for (window, limit) in policy.windows.iter().zip(part.limits()) {
        match window.bounds(now, part.demand.anchor) {
            Some(bounds) => command.arg(format!("{}-{}", bounds.start, bounds.end)),
            None if policy.holds => command.arg(format!("h{}", window.length)),
            None => command.arg(window.length),
        };
        command.arg(limit).arg(&window.name);
    }
    command.arg(cells).arg(caller);
}

fn name_of(action: &Action) -> &'static str {
    match action {
        Action::Decide { verb, .. } => match verb {
            Verb::Take => "take",
            Verb::Try => "try",
            Verb::Spare => "spare",
            Verb::Wait => "wait",
            Verb::Claim => "claim",
            Verb::Lease { .. } => "lease",
            Verb::Peek => "peek",
            Verb::Survey => "survey",
            Verb::Usage => "usage",
            Verb::Charge => "charge",
        },
        Action::Refund(_) => "refund",
        Action::Settle { .. } => "settle",
        Action::Renew(_) => "renew",
        Action::Block { .. } => "block",
        Action::Unblock => "unblock",
        Action::Override(_) => "override",
        Action::Reset => "reset",
        Action::History { .. } => "history",
        Action::Probe => "probe",
    }
}

fn add_id(command: &mut Cmd, member: u64, is_reserved: bool) -> &mut Cmd {
    if is_reserved { command.arg(format!("r{member}")) } else { command.arg(member) }
}

fn extras_in(action: &Action) -> usize {
    match action {
        Action::Decide { verb: Verb::Lease { .. }, .. } | Action::Settle { .. } => 1,
        Action::Refund(_) => 3,
        Action::Override(given) => 2 * given.limits.len(),
        _ => 0,
    }
}

fn add_heading(command: &mut Cmd, steps: &[Operation], policies: &[&Part]) {
    let first @ Operation { action, parts, first_sent, .. } = &steps[0];
    command.arg(name_of(action)).arg(steps.len()).arg(first.calls());
    command.arg(first_sent).arg(parts.len());
    for part in parts {
        command.arg(policies.iter().take_while(|each| !has_same_policy(each, part)).count() + 1);
    }
    command.arg(extras_in(action));
}

fn add_step(command: &mut Cmd, Operation { action, parts, member, .. }: &Operation) {
    match action {
        Action::Decide { verb, reserves } => {
            add_id(command, *member, *reserves);
            parts.iter().for_each(|part| _ = command.arg(part.demand.cost));
            if let Verb::Lease { duration } = verb { command.arg(duration) } else { command }
        }
        Action::Refund(refund) => {
            let admission = refund.balance.admission;
            add_id(command.arg(member).arg(refund.units), admission.member, admission.is_reserved);
            command.arg(admission.units).arg(admission.at)
        }
        Action::Settle { admission, cost } => add_id(command, admission.member, true)
            .arg(cost.map_or(-1, i128::from))
            .arg(admission.units),
        Action::Renew(admission) => add_id(command, admission.member, true).arg(admission.units),
        Action::Block { duration } => command.arg(member).arg(duration),
        Action::Override(given) => command.arg(member).arg(given.duration).arg(&given.limits),
        Action::History { after } => command.arg(member).arg(after),
        Action::Unblock | Action::Reset | Action::Probe => command.arg(member).arg(0),
    };
}
