//! The model: a list of everything that was ever admitted, which is searched whole each time.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis_sliding_window_limiter_rs::model::operation::Part;
use redis_sliding_window_limiter_rs::model::period::Anchor;
use redis_sliding_window_limiter_rs::model::policy::Window;

use crate::support::process::HOUR_MS;

#[derive(Debug)]
pub struct Entry {
    /// Its date lies between these. They differ for a leased unit, and around a step of the clock.
    pub earliest: u64,
    pub latest: u64,
    pub units: u64,
    pub has_receipt: bool,
    /// The longest window that its writer knew of.
    pub kept_for: u64,
}

#[derive(Debug, Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    pub blocked_until: u64,
    /// The process, and the claim's end.
    pub claim: (usize, u64),
    pub overridden_until: u64,
    pub overrides: Vec<(String, u64)>,
    /// Whether a window has held more admissions than there are cells.
    pub is_crowded: bool,
    /// The latest time at which a call may have joined cells.
    pub written_at: u64,
    /// By a window's length: when its limiter last added an entry, and last did so after a pause.
    pub uses: HashMap<u64, (u64, u64)>,
}

/// A window as it stands at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub now: u64,
    /// It counts what is dated after this.
    pub start: u64,
    pub ends: Option<u64>,
    /// How much too long a unit may count.
    pub slack: u64,
}

impl Span {
    /// A hold is dated at its lapse. Periods are hours and days in UTC, which need no calendar.
    pub fn of(part: &Part, window: &Window, now: u64) -> Self {
        if window.period.is_none() {
            let start = if part.limiter.policy.holds { now } else { now - window.length };
            return Self { now, start, ends: None, slack: 0 };
        }
        let length = window.length.min(24 * HOUR_MS);
        let anchor = if let Some(Anchor::Instant(ms)) = part.demand.anchor { ms as u64 } else { 0 };
        let first = now - (now - anchor) % length;
        Self { now, start: first - 1, ends: Some(first + length), slack: 0 }
    }

    fn leaves_at(&self, date: u64) -> u64 {
        self.ends.unwrap_or(date + self.now - self.start)
    }

    pub fn may_count(&self, entry: &Entry) -> bool {
        entry.units > 0 && entry.latest + self.slack > self.start
    }

    pub fn must_count(&self, entry: &Entry) -> bool {
        entry.units > 0 && entry.earliest > self.start
    }
}

impl Log {
    /// The units that must count and those that may, each with the time at which they leave.
    fn counted(&self, span: Span) -> [Vec<(u64, u64)>; 2] {
        let (mut must, mut may, mut is_known) = (Vec::new(), Vec::new(), false);
        for entry in self.entries.iter().filter(|entry| span.may_count(entry)) {
            may.push((span.leaves_at(entry.latest + span.slack), entry.units));
            // A shorter policy may drop its own entries, unless the key shows that this one uses it.
            is_known |= span.must_count(entry) && entry.kept_for >= span.now - span.start;
            let kept_until = if is_known { u64::MAX } else { entry.earliest + entry.kept_for };
            if span.must_count(entry) && kept_until > span.now {
                must.push((span.leaves_at(entry.earliest), entry.units));
            }
        }
        [must, may]
    }

    pub fn used(&self, span: Span) -> RangeInclusive<u64> {
        let [least, most] = self.counted(span).map(|all| all.iter().map(|each| each.1).sum());
        least..=most
    }

    /// When no more than `room` units will be left in the window.
    pub fn falls_to(&self, span: Span, room: u64) -> RangeInclusive<u64> {
        let [first, last] = self.counted(span).map(|mut all| {
            all.sort();
            let mut staying = 0;
            let last_to_leave = all.iter().rfind(|(_, units)| {
                staying += units;
                staying > room
            });
            last_to_leave.map_or(span.now, |(leaves_at, _)| *leaves_at)
        });
        first..=last
    }

    /// As `falls_to`, but from an override's end it is `usual_room` that may be left.
    pub fn has_room_at(
        &self,
        span: Span,
        room: u64,
        usual_room: Option<u64>,
    ) -> RangeInclusive<u64> {
        let ((first, last), ends) = (self.falls_to(span, room).into_inner(), self.overridden_until);
        let Some(usual_room) = usual_room.filter(|_| ends > span.now && last >= ends) else {
            return first..=last;
        };
        let usual = self.falls_to(span, usual_room);
        (if first < ends { first } else { ends.max(*usual.start()) })..=ends.max(*usual.end())
    }

    pub fn limit(&self, part: &Part, window: usize, now: u64) -> u64 {
        let name = &part.limiter.policy.windows[window].name;
        let given = self.overrides.iter().find(|(each, _)| each == name || each.is_empty());
        let given = given.filter(|_| self.overridden_until > now);
        given.map_or_else(|| part.limits().nth(window).unwrap(), |(_, limit)| *limit)
    }

    /// Whether a window may count cells that were made while its limiter was away.
    pub fn is_just_back(&self, length: u64, now: u64) -> bool {
        let (last, returned) = self.uses.get(&length).copied().unwrap_or_default();
        now > last + length || now < returned + length
    }

    pub fn record_use(&mut self, length: u64, now: u64) {
        let (last, returned) = self.uses.entry(length).or_default();
        (*last, *returned) = (now, if now > *last + length { now } else { *returned });
    }

    /// Entries keep their places, since calls refer to them by those.
    pub fn reset(&mut self) {
        self.entries.iter_mut().for_each(|entry| (entry.units, entry.has_receipt) = (0, false));
        (self.blocked_until, self.claim, self.is_crowded) = Default::default();
    }
}
