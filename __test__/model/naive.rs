//! The rules, written to be obviously right: a list of admissions, read whole every time.

use std::rc::Rc;

use redis_sliding_window_limiter_rs::model::decision::Quota;
use redis_sliding_window_limiter_rs::model::operation::{CallId, Demand};
use redis_sliding_window_limiter_rs::model::policy::{Policy, Window};

/// A compact log is exact in a window that holds no more admissions than this.
const MOST_EXACT: usize = 100;

pub struct Admission {
    pub call: CallId,
    pub at: u64,
    pub cost: u64,
    pub has_receipt: bool,
}

pub struct NaiveLog {
    pub policy: Rc<Policy>,
    /// Oldest first.
    pub admissions: Vec<Admission>,
    pub blocked_until: u64,
    /// A writer, and the end of its claim.
    pub claim: Option<(usize, u64)>,
}

/// What a log says of one call.
#[derive(Debug)]
pub struct View {
    /// For each window: itself, the units in use, and when it has room.
    windows: Vec<(Window, u64, u64)>,
    cost: u64,
}

impl NaiveLog {
    pub fn new(policy: Rc<Policy>) -> Self {
        Self { policy, admissions: Vec::new(), blocked_until: 0, claim: None }
    }

    fn within(&self, length: u64, now: u64) -> &[Admission] {
        &self.admissions[self.admissions.partition_point(|each| each.at + length <= now)..]
    }

    pub fn used(&self, length: u64, now: u64) -> u64 {
        self.within(length, now).iter().map(|each| each.cost).sum()
    }

    pub fn is_long(&self, length: u64, now: u64) -> bool {
        self.within(length, now).len() > MOST_EXACT
    }

    /// With `padded`, each window that a compact log needn't be exact in is 1% longer.
    pub fn view(&self, demand: &Demand, now: u64, padded: bool) -> View {
        let view = |window: Window| {
            let pads = padded && self.is_long(window.length, now);
            let length = window.length + if pads { window.length / 100 } else { 0 };
            let used = self.used(length, now);
            let (mut staying, mut room_at) = (used, now);
            for leaving in self.within(length, now) {
                if staying + demand.cost <= window.limit {
                    break;
                }
                (staying, room_at) = (staying - leaving.cost, leaving.at + length);
            }
            (window, used, if demand.cost > window.limit { now + window.length } else { room_at })
        };
        View { windows: demand.windows(&self.policy).map(view).collect(), cost: demand.cost }
    }

    /// A call's admission, while it holds units in a window.
    pub fn find(&mut self, call: CallId, now: u64) -> Option<&mut Admission> {
        let longest = self.policy.longest_window();
        let in_window = self.admissions.iter_mut().rev().take_while(|each| each.at + longest > now);
        in_window.into_iter().find(|each| each.call == call && each.cost > 0)
    }

    /// The end of another writer's claim.
    pub fn claim_against(&self, writer: usize, now: u64) -> Option<u64> {
        self.claim.filter(|(claimant, end)| *claimant != writer && *end > now).map(|(_, end)| end)
    }
}

impl View {
    pub fn has_room(&self) -> bool {
        self.windows.iter().all(|(window, used, _)| used + self.cost <= window.limit)
    }

    pub fn never_fits(&self) -> bool {
        self.windows.iter().any(|(window, ..)| self.cost > window.limit)
    }

    pub fn quotas(&self, allowed: bool, charged: bool, blocked_until: u64, now: u64) -> Vec<Quota> {
        let quota = |&(window, used, room_at): &(Window, u64, u64)| Quota {
            remaining: match now < blocked_until {
                true => 0,
                false => window.limit.saturating_sub(used + if charged { self.cost } else { 0 }),
            },
            reset_time: if allowed { now + window.length } else { room_at.max(blocked_until) },
            limit: window.limit,
        };
        self.windows.iter().map(quota).collect()
    }
}
