//! Gives operations their members, by which the script knows one that is sent again.

use std::ops::Range;

use crate::model::admission::{COUNTERS_PER_WRITER, LOWEST_REDIS_MEMBER, Member, unguessable};
use crate::model::error::Result;
use crate::model::operation::{Action, Operation};

const MEMBERS: Range<Member> = LOWEST_REDIS_MEMBER..9_000_000_000_000_000_000;

/// Members count up from a random number, and another is drawn when its counter is used up.
#[derive(Default)]
pub struct Members {
    free: Range<Member>,
}

impl Members {
    pub fn assign(&mut self, batch: &mut [Operation]) -> Result<()> {
        // A member need only be unique within its key. Takes on different keys share one, which
        // lets them be one plain call.
        let mut shared = None;
        for operation in batch.iter_mut().filter(|operation| operation.member == 0) {
            let calls = operation.calls();
            operation.member = match operation.action {
                Action::Decide { verb, .. } if verb.only_looks() => continue,
                Action::Decide { .. }
                    if operation.parts.iter().any(|each| operation.reserves(each)) =>
                {
                    unguessable(MEMBERS)?
                }
                _ if calls == 1 && !operation.follows && operation.lone_take().is_some() => {
                    *shared.insert(shared.map_or_else(|| self.take(1), Ok)?)
                }
                Action::Decide { .. } | Action::Refund(_) => self.take(calls as u64)?,
                _ => continue,
            };
        }
        Ok(())
    }

    fn take(&mut self, count: u64) -> Result<Member> {
        if self.free.end - self.free.start < count {
            let first = unguessable(MEMBERS)? / COUNTERS_PER_WRITER * COUNTERS_PER_WRITER;
            self.free = first..first + COUNTERS_PER_WRITER;
        }
        self.free.start += count;
        Ok(self.free.start - count)
    }
}
