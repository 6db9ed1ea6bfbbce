//! Holds each outcome to the model, and then has the model follow it.
//!
//! The units that a store reports must lie within the model's bounds, which are equal unless an
//! allowance applies. All else must follow from those units exactly.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis_sliding_window_limiter_rs::engine::Outcome;
use redis_sliding_window_limiter_rs::model::admission::MOST_UNITS;
use redis_sliding_window_limiter_rs::model::answer::Source;
use redis_sliding_window_limiter_rs::model::decision::{Decision, Quota};
use redis_sliding_window_limiter_rs::model::error::Code;
use redis_sliding_window_limiter_rs::model::key::Key;
use redis_sliding_window_limiter_rs::model::operation::{Action, Part, Parts, Verb};

use crate::coverage::Coverage;
use crate::naive::{Entry, Log, Span};
use crate::plan::{LEASE_MS, LONGEST_WINDOW_MS, Plan, Theme};

/// A copy that comes later than this may find that the store can't tell whether another has run.
const RESEND_MS: u64 = 3000;
const DENIAL_TRUST_MS: u64 = 100;

#[derive(Clone, Debug)]
pub struct Call {
    pub process: usize,
    pub action: Action,
    pub parts: Parts,
    pub made_at: u64,
    /// For each part, the entry that it has made or that it concerns.
    pub entries: Vec<usize>,
    /// When a copy of it had its effect.
    pub done_at: Option<u64>,
}

pub struct Judge<'a> {
    pub plan: &'a Plan,
    pub coverage: &'a Coverage,
    pub logs: HashMap<Key, Log>,
    pub now: u64,
    /// The furthest that the clock has been.
    pub latest: u64,
    /// Until when a process may repeat a key's denial without asking.
    pub denials: HashMap<(usize, Key), u64>,
}

#[track_caller]
fn assert_within(what: &str, value: u64, range: RangeInclusive<u64>) {
    assert!(range.contains(&value), "{what} is {value}, and not in {range:?}");
}

impl Judge<'_> {
    pub fn judge(&mut self, call: &mut Call, outcome: &Outcome) {
        call.parts.iter().for_each(|part| _ = self.logs.entry(part.key.clone()).or_default());
        if call.action.is_change() {
            call.parts
                .iter()
                .for_each(|part| _ = self.denials.remove(&(call.process, part.key.clone())));
        }
        match (outcome, call.action.verb()) {
            (Outcome::Failed(error), _) => {
                assert!(error.code == Code::Timeout && self.may_be_unsure(call), "{error:?}");
                self.coverage.count("unsure", true);
            }
            (Outcome::Decided(decision), Some(verb)) => self.judge_decision(call, verb, decision),
            (Outcome::Changed(answer), None) => self.judge_change(call, *answer),
            _ => panic!("the outcome is of the wrong kind"),
        }
        for part in call.parts.iter().filter(|_| call.done_at.is_some()) {
            self.logs.get_mut(&part.key).unwrap().written_at = self.latest;
        }
    }

    /// A key forgets names when it joins cells, and when a period is over.
    fn may_be_unsure(&self, call: &Call) -> bool {
        let has_forgotten = |part: &Part| {
            let has_turned = |span: &Span| span.ends.is_some() && span.start >= call.made_at;
            self.logs[&part.key].is_crowded || self.spans(part).iter().any(has_turned)
        };
        // If its first cells are made while a refund is on its way, a copy may be among them.
        let log = &self.logs[&call.parts[0].key];
        let is_overtaken = matches!(&call.action, Action::Refund(it) if !it.balance.admission.is_reserved)
            && log.is_crowded
            // A lease's unused units go back unseen, which may join cells too.
            && (log.written_at >= call.made_at || self.plan.theme == Theme::Leases)
            && log.entries[call.entries[0]].earliest + RESEND_MS <= self.latest;
        is_overtaken || self.now >= call.made_at + RESEND_MS && call.parts.iter().any(has_forgotten)
    }

    fn spans(&self, part: &Part) -> Vec<Span> {
        let has_cells = self.logs[&part.key].is_crowded && !self.plan.is_in_memory;
        let windows = part.limiter.policy.windows.iter();
        let spans = windows.map(|window| {
            let span = Span::of(part, window, self.now);
            let is_joined = has_cells && span.ends.is_none() && !part.limiter.policy.holds;
            // Cells that were made for a longer window come into this one if the clock steps back,
            // or if its limiter was away.
            let length = match self.plan.theme {
                Theme::ClockSteps => part.limiter.policy.longest_window(),
                Theme::SharedPrefix
                    if self.logs[&part.key].is_just_back(window.length, self.now) =>
                {
                    LONGEST_WINDOW_MS
                }
                _ => window.length,
            };
            Span { slack: if is_joined { length / self.plan.cells } else { 0 }, ..span }
        });
        spans.collect()
    }

    /// Whether some window of the part's must count the entry, and whether one may.
    fn counts(&self, part: &Part, entry: usize) -> (bool, bool) {
        let (spans, entry) = (self.spans(part), &self.logs[&part.key].entries[entry]);
        (spans.iter().any(|it| it.must_count(entry)), spans.iter().any(|it| it.may_count(entry)))
    }

    /// How many more units the key can hold.
    fn room(&self, part: &Part) -> u64 {
        let log = &self.logs[&part.key];
        MOST_UNITS - self.spans(part).iter().map(|span| *log.used(*span).end()).max().unwrap()
    }

    fn add(&mut self, part: &Part, units: u64, date: u64, has_receipt: bool) -> usize {
        let (mut spans, limiter) = (self.spans(part), &part.limiter);
        if self.plan.theme == Theme::SharedPrefix {
            spans.push(Span { start: self.now - LONGEST_WINDOW_MS, ..spans[0] });
        }
        let ahead = if limiter.policy.holds { limiter.policy.longest_window() } else { 0 };
        let kept_for = limiter.policy.longest_window().max(limiter.group.retention());
        let (earliest, latest) = (self.now + ahead, date.max(self.latest) + ahead);
        let log = self.logs.get_mut(&part.key).unwrap();
        log.entries.push(Entry { earliest, latest, units, has_receipt, kept_for });
        limiter.policy.windows.iter().for_each(|window| log.record_use(window.length, self.now));
        let held = |span: &Span| log.entries.iter().filter(|each| each.latest > span.start).count();
        log.is_crowded =
            log.is_crowded || spans.iter().any(|span| held(span) as u64 > self.plan.cells);
        log.entries.len() - 1
    }

    fn judge_decision(&mut self, call: &mut Call, verb: Verb, decision: &Decision) {
        let (now, coverage) = (self.now, self.coverage);
        if decision.source == Source::DenyCache {
            let until = self.denials.get(&(call.process, call.parts[0].key.clone()));
            assert!(until.is_some_and(|until| now < *until), "a cached denial is too old");
            return coverage.count("cached denial", true);
        }
        let still_counts =
            call.parts.iter().zip(&call.entries).any(|(part, entry)| self.counts(part, *entry).0);
        let is_kept =
            |(part, entry): (&Part, &usize)| self.logs[&part.key].entries[*entry].units > 0;
        let outlived_resets = call.parts.iter().zip(&call.entries).any(is_kept);
        if verb == Verb::Charge {
            self.follow_charge(call, still_counts);
        } else if outlived_resets
            && (still_counts || decision.allowed && Some(decision.at) == call.done_at)
        {
            assert!(
                decision.allowed && Some(decision.at) == call.done_at,
                "a copy is decided anew"
            );
            coverage.count("repeated admission", true);
            return;
        }

        let mut quotas = &decision.quotas[..];
        let mut judge_part = |part: &Part| {
            let own = quotas.split_off(..part.limiter.policy.windows.len()).unwrap();
            self.judge_part(call.process, verb, part, own, decision)
        };
        let fits: Vec<_> = call.parts.iter().map(&mut judge_part).collect();
        let logs = || call.parts.iter().map(|part| &self.logs[&part.key]);
        let latest =
            |end: fn(&Log) -> u64| logs().map(end).filter(|end| *end > now).max().unwrap_or(0);
        assert_eq!(decision.blocked_until, latest(|log| log.blocked_until), "the block's end");
        assert_eq!(
            decision.overridden_until,
            latest(|log| log.overridden_until),
            "the override's end"
        );
        assert!(
            verb == Verb::Usage || decision.allowed == fits.iter().all(|fits| *fits),
            "{fits:?}"
        );
        assert_eq!(
            decision.admissions.len(),
            if verb.admits() && decision.allowed { fits.len() } else { 0 }
        );

        coverage.count("denial by another part", fits.contains(&true) && fits.contains(&false));
        coverage.count("overridden", decision.overridden_until > 0);
        coverage.count("apart", decision.is_apart);
        coverage.count("usage", verb == Verb::Usage);
        coverage.count("peek", verb == Verb::Peek);
        if !decision.admissions.is_empty() {
            let admitted = call.parts.iter().zip(&decision.admissions);
            call.entries = admitted
                .map(|(part, it)| self.add(part, part.demand.cost, it.at, it.is_reserved))
                .collect();
            call.done_at = Some(decision.at);
            let is_leased = decision.admissions.iter().any(|admission| admission.at > now);
            coverage.count("admission", true);
            coverage.count("combined admission", fits.len() > 1);
            coverage.count("leased", decision.source == Source::Lease);
            coverage.count("leased combination", is_leased && fits.len() > 1);
            coverage.count("own limits", call.parts[0].demand.limits.is_some());
            coverage
                .count("shared entry", decision.admissions[0].units > call.parts[0].demand.cost);
        }
    }

    fn follow_charge(&mut self, call: &mut Call, still_counts: bool) {
        self.coverage.count("repeated charge", still_counts);
        // One that was cut at the most units has another name, so a copy may add the rest.
        let was_cut = |(part, entry): (&Part, &usize)| {
            self.logs[&part.key].entries[*entry].units < part.demand.cost
        };
        if still_counts && !call.parts.iter().zip(&call.entries).any(was_cut) {
            return;
        }
        // One that comes after its first copy has left, or would have, may be made or not.
        let is_in_doubt = call.done_at.is_some() || self.now >= call.made_at + RESEND_MS;
        call.entries.clear();
        for part in &call.parts {
            let units = part.demand.cost.min(self.room(part));
            let entry = self.add(part, units, self.now, false);
            if is_in_doubt {
                self.logs.get_mut(&part.key).unwrap().entries[entry].earliest = 0;
            }
            call.entries.push(entry);
            self.coverage.count("charge", true);
            self.coverage.count("charge that is cut", units < part.demand.cost);
        }
        call.done_at = Some(self.now);
    }

    /// Returns whether the part has room for the call.
    fn judge_part(
        &mut self,
        process: usize,
        verb: Verb,
        part: &Part,
        quotas: &[Quota],
        decision: &Decision,
    ) -> bool {
        let (now, policy, spans, coverage) =
            (self.now, &part.limiter.policy, self.spans(part), self.coverage);
        let log = self.logs.get_mut(&part.key).unwrap();
        let cost = if verb == Verb::Charge { 1 } else { part.demand.cost };
        let charged = if decision.admissions.is_empty() { 0 } else { cost };
        let is_full = quotas.iter().any(|quota| quota.used - charged + cost > quota.limit);
        let could_fit = quotas.iter().all(|quota| cost <= quota.limit);
        let waits = matches!(verb, Verb::Wait | Verb::Claim) && !self.plan.is_in_memory;
        let claimed_until = if waits && log.claim.0 != process { log.claim.1 } else { 0 };
        let is_open = log.blocked_until <= now && claimed_until <= now;
        if verb == Verb::Take && is_open && is_full && could_fit && policy.block_duration > 0 {
            log.blocked_until = now + policy.block_duration;
            coverage.count("block by a denial", true);
        }

        for (index, (quota, span)) in quotas.iter().zip(&spans).enumerate() {
            let (length, used) = (policy.windows[index].length, quota.used - charged);
            // A lease answers from what Redis said when it was granted.
            let is_stale = self.plan.theme == Theme::Leases && verb.admits() && span.ends.is_none();
            let bounds =
                log.used(Span { slack: span.slack + if is_stale { LEASE_MS } else { 0 }, ..*span });
            assert_within(&format!("used of {} in window {index}", part.key), used, bounds.clone());
            assert_eq!(quota.limit, log.limit(part, index, now), "the limit");
            let left =
                if log.blocked_until > now { 0 } else { quota.limit.saturating_sub(quota.used) };
            assert_eq!(quota.remaining, left, "remaining");

            let usual_room = part.limits().nth(index).unwrap().checked_sub(cost);
            let room_at = match quota.limit.checked_sub(cost) {
                None if usual_room.is_some() => {
                    let (first, last) = log.falls_to(*span, usual_room.unwrap()).into_inner();
                    let last = if used.max(cost) > MOST_UNITS / 2 { now + length } else { last };
                    first.max(log.overridden_until)..=last.max(log.overridden_until)
                }
                None => span.ends.map_or(now + length..=now + length, |ends| ends..=ends),
                Some(room) if used <= room => now..=now,
                // The walk meets a refund before its admission, and may then round past 2^53.
                Some(_) if used.max(cost) > MOST_UNITS / 2 => now..=now + length,
                Some(room) => log.has_room_at(*span, room, usual_room),
            };
            let opens_at = |room_at: u64| {
                let room_at = room_at.max(if index == 0 { claimed_until } else { 0 });
                let time = if policy.holds {
                    room_at.min(now + 500)
                } else {
                    room_at.max(log.blocked_until)
                };
                if time > now { time } else { span.ends.unwrap_or(now) }
            };
            let reset_time = match span.ends {
                Some(ends) if verb == Verb::Usage || decision.allowed => ends..=ends,
                _ if verb == Verb::Usage && bounds.start() == bounds.end() => {
                    log.falls_to(*span, used.saturating_sub(1))
                }
                _ if verb == Verb::Usage => now..=self.latest + length + LEASE_MS,
                _ if decision.allowed => {
                    now + length..=self.latest + length + if is_stale { LEASE_MS } else { 0 }
                }
                _ if is_stale && used + cost <= quota.limit => now - LEASE_MS..=opens_at(now),
                _ => opens_at(*room_at.start())..=opens_at(*room_at.end()),
            };
            assert_within(
                &format!("resetTime of {} in window {index}", part.key),
                quota.reset_time,
                reset_time,
            );
            if self.plan.theme == Theme::ClockSteps && verb == Verb::Take && is_full && could_fit {
                let longest_wait = length + policy.most_time_ahead();
                assert!(
                    quota.reset_time <= now + longest_wait,
                    "the key is shut until the clock catches up"
                );
                coverage.count("denial while the clock is behind", now < self.latest);
            }
            coverage.count("counted too long", used > *bounds.start() && span.slack > 0);
            coverage.count("full period", span.ends.is_some() && used + cost > quota.limit);
            coverage.count("over the limit", used > quota.limit);
            coverage.count("near the most units", used > MOST_UNITS - 1000);
        }

        let opens_at = quotas.iter().map(|quota| quota.reset_time);
        if verb == Verb::Claim && waits && is_open && is_full && could_fit {
            let full = quotas.iter().filter(|quota| quota.used + cost > quota.limit);
            let room_at = full.map(|quota| quota.reset_time).max().unwrap();
            log.claim = (process, room_at.min(now + if policy.holds { 200 } else { 5000 }) + 100);
        } else if waits && charged > 0 {
            log.claim.1 = 0;
        }
        if verb == Verb::Take && !decision.allowed && decision.quotas.len() == quotas.len() {
            let ends = spans.iter().filter_map(|span| span.ends).chain(opens_at.max());
            self.denials
                .insert((process, part.key.clone()), ends.fold(now + DENIAL_TRUST_MS, u64::min));
        }
        coverage.count("denial by a claim", claimed_until > now && !is_full);
        coverage.count("denial of a hold", policy.holds && is_full);
        is_open && !is_full
    }

    fn judge_change(&mut self, call: &mut Call, answer: u64) {
        let (part, now, coverage) = (&call.parts[0], self.now, self.coverage);
        if let Some(admission) = call.action.admission() {
            let is_repeat = call.done_at.is_some() && !matches!(call.action, Action::Renew(_));
            coverage.count("repeated change", is_repeat);
            if !is_repeat && self.judge_change_of_entry(call, admission.is_reserved, answer) {
                call.done_at = Some(now);
            }
            return;
        }
        let log = self.logs.get_mut(&part.key).unwrap();
        match &call.action {
            Action::Block { duration }
                if log.blocked_until < (call.made_at + duration).max(now + 1) =>
            {
                log.blocked_until = now + duration;
            }
            Action::Unblock => {
                assert_eq!(answer == 1, std::mem::take(&mut log.blocked_until) > now, "unblock");
                coverage.count("unblock", answer == 1);
            }
            Action::Override(given) => {
                log.overridden_until =
                    if given.limits.is_empty() { 0 } else { now + given.duration };
                log.overrides = given.limits.clone();
            }
            Action::Reset => {
                log.reset();
                coverage.count("reset under an override", log.overridden_until > now);
            }
            _ => {}
        }
    }

    /// Returns whether the change was made.
    fn judge_change_of_entry(&mut self, call: &Call, is_reserved: bool, answer: u64) -> bool {
        let (part, now, coverage) = (&call.parts[0], self.now, self.coverage);
        let ((must, may), room) = (self.counts(part, call.entries[0]), self.room(part));
        let (may_be_unsure, spans) = (self.may_be_unsure(call), self.spans(part));
        let log = self.logs.get_mut(&part.key).unwrap();
        let entry = &mut log.entries[call.entries[0]];
        let (is_open, is_made) = (entry.has_receipt || !is_reserved, answer > 0);
        assert!(!is_made || is_open && may, "a change was made to an admission that is gone");
        // A refund looks for its cell by its date, which a step of the clock may have moved.
        let has_lost_cell = self.plan.theme == Theme::ClockSteps
            && log.is_crowded
            && !is_reserved
            && entry.earliest < entry.latest;
        assert!(
            is_made || !(is_open && must) || may_be_unsure || has_lost_cell,
            "a change was not made to {entry:?}"
        );
        let has_turned = spans.iter().any(|span| span.ends.is_some() && !span.may_count(entry));
        let is_old = log.is_crowded && entry.latest + 2 * RESEND_MS < now;
        coverage.count("change across a boundary", has_turned && entry.units > 0);
        coverage.count("settlement that is refused", !is_open);
        match &call.action {
            _ if !is_made => {}
            Action::Refund(refund) => {
                assert_eq!(answer, refund.units, "the units refunded");
                entry.units -= refund.units;
                coverage.count("refund", true);
                coverage.count("refund from a cell", is_old && !is_reserved);
            }
            Action::Settle { admission, cost } => {
                coverage.count("settlement after a refund", entry.units < admission.units);
                coverage.count("higher settlement", *cost > Some(entry.units));
                coverage.count("settlement among cells", is_old);
                coverage.count("release", part.limiter.policy.holds);
                entry.units = cost.unwrap_or(entry.units).min(entry.units + room);
                entry.has_receipt = false;
            }
            _ => {
                entry.latest = entry.latest.max(now + part.limiter.policy.longest_window());
                (entry.earliest, entry.kept_for) = (entry.latest, entry.latest - now);
                coverage.count("renewal", true);
            }
        }
        is_made
    }
}
