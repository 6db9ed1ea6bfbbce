//! The rules, written to be obviously right: a list of admissions, read whole every time.

use redis_sliding_window_limiter_rs::call::Demand;
use redis_sliding_window_limiter_rs::decision::Quota;
use redis_sliding_window_limiter_rs::policy::{Policy, Window};

#[derive(Debug, PartialEq)]
pub struct Expected {
    pub allowed: bool,
    pub never_fits: bool,
    pub quotas: Vec<Quota>,
}

struct Admission {
    id: usize,
    at: u64,
    cost: u64,
}

#[derive(Default)]
pub struct NaiveLog {
    admissions: Vec<Admission>,
    blocked_until: u64,
}

impl NaiveLog {
    pub fn used(&self, length: u64, moment: u64) -> u64 {
        self.admissions.iter().filter(|each| each.at + length > moment).map(|each| each.cost).sum()
    }

    fn room_at(&self, window: Window, cost: u64, now: u64) -> u64 {
        let changes = self.admissions.iter().map(|each| each.at + window.length);
        let mut moments = std::iter::once(now).chain(changes.filter(|moment| *moment > now));
        let fits = |moment: &u64| self.used(window.length, *moment) + cost <= window.limit;
        moments.find(fits).unwrap_or(now + window.length)
    }

    /// With an id it is a `limit` call, and without one a `peek`.
    pub fn decide(
        &mut self,
        policy: &Policy,
        demand: &Demand,
        now: u64,
        id: Option<usize>,
    ) -> Expected {
        self.admissions.retain(|each| each.at + policy.longest_window() > now);
        let (windows, cost): (Vec<_>, _) = (demand.windows(policy).collect(), demand.cost);
        let never_fits = windows.iter().any(|window| cost > window.limit);
        let allowed = now >= self.blocked_until
            && windows.iter().all(|window| self.used(window.length, now) + cost <= window.limit);
        match id {
            Some(id) if allowed => self.admissions.push(Admission { id, at: now, cost }),
            Some(_) if !never_fits && now >= self.blocked_until => {
                self.blocked_until = now + policy.block_duration;
            }
            _ => {}
        }
        let quota = |window: Window| Quota {
            remaining: match now < self.blocked_until {
                true => 0,
                false => window.limit.saturating_sub(self.used(window.length, now)),
            },
            reset_time: match allowed {
                true => now + window.length,
                false => self.room_at(window, cost, now).max(self.blocked_until),
            },
            limit: window.limit,
        };
        Expected { allowed, never_fits, quotas: windows.into_iter().map(quota).collect() }
    }

    pub fn refund(&mut self, policy: &Policy, id: usize, amount: u64, now: u64) -> u64 {
        let is_live =
            |each: &&mut Admission| each.id == id && each.at + policy.longest_window() > now;
        let Some(admission) = self.admissions.iter_mut().find(is_live) else { return 0 };
        admission.cost -= amount;
        amount
    }
}
