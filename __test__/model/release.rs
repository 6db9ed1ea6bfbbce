//! The first release's script, as a writer that shares sorted sets with this one.

use std::sync::LazyLock;

use redis::{Script, Value};
use redis_sliding_window_limiter_rs::model::operation::{Action, Operation, Verb};
use redis_sliding_window_limiter_rs::model::policy::Policy;

pub const SCRIPT: &str = include_str!("../fixtures/release-1.lua");
static SHA: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());

pub fn command(policy: &Policy, operation: &Operation) -> Vec<String> {
    let (retention, block) = (policy.longest_window(), policy.block_duration);
    let windows = policy.windows.iter().map(|each| format!(" {} {}", each.length, each.limit));
    let header = format!("0 {retention} {block} {}", policy.windows.len());
    let demand = &operation.parts[0].demand;
    let limits: String = demand.windows(policy).map(|each| format!(" {}", each.limit)).collect();
    let step = match &operation.action {
        Action::Decide(Verb::Take) => {
            format!("take {}{limits} 1 {}", demand.cost, operation.member)
        }
        Action::Decide(Verb::Peek) => format!("peek {}{limits}", demand.cost),
        Action::Refund(refund) => {
            format!("refund {} {}", refund.balance.admission.member, refund.keep)
        }
        Action::Reset => "reset".into(),
        other => panic!("the release has no {other:?}"),
    };
    let (key, windows) = (operation.key(), windows.collect::<String>());
    let line = format!("EVALSHA {} 1 {key} {header}{windows} {step}", *SHA);
    line.split(' ').map(String::from).collect()
}

/// Its replies start with milliseconds.
pub fn in_microseconds(mut reply: Value) -> Value {
    if let Value::Array(values) = &mut reply
        && let Value::Int(now) = &mut values[0]
    {
        *now *= 1000;
    }
    reply
}
