//! One identifier's admissions, in memory.

use std::collections::VecDeque;

use crate::call::Ticket;

/// Entries are numbered in order and form a Fenwick tree: entry `n` holds the sum of the costs of
/// entries `n` to `n + lowbit(n) - 1`. No sum up to the newest entry needs one that was pruned.
struct Entry {
    at: u64,
    ticket: Ticket,
    cost: u64,
    sum: u64,
}

#[derive(Default)]
pub struct Log {
    entries: VecDeque<Entry>,
    pruned: u64,
    /// How many entries were refunded whole.
    empty: usize,
    pub blocked_until: u64,
}

fn lowbit(number: u64) -> u64 {
    number & number.wrapping_neg()
}

impl Log {
    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the next entry needs more memory.
    pub fn must_grow(&self) -> bool {
        self.entries.len() == self.entries.capacity()
    }

    pub fn used_after(&self, start: u64) -> u64 {
        self.used_from(self.first_after(start))
    }

    /// The time of the entry that must leave for at most `room` units to stay after `start`.
    pub fn last_to_leave(&self, start: u64, room: u64) -> u64 {
        let (mut low, mut high) = (self.first_after(start), self.entries.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.used_from(middle + 1) <= room {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        self.entries.get(low).map_or(start, |entry| entry.at)
    }

    /// Tickets must rise. Returns the time recorded, which never falls even if the clock does.
    pub fn push(&mut self, now: u64, ticket: Ticket, cost: u64) -> u64 {
        let at = self.entries.back().map_or(now, |newest| newest.at.max(now));
        if self.must_grow() {
            self.entries.reserve_exact(self.entries.len().max(1));
        }
        self.entries.push_back(Entry { at, ticket, cost: 0, sum: 0 });
        self.set_cost(self.entries.len() - 1, cost);
        at
    }

    /// Lowers the cost of an admission made after `start` to `keep`. Returns whether there is one.
    pub fn refund(&mut self, ticket: Ticket, keep: u64, start: u64) -> bool {
        let Ok(index) = self.entries.binary_search_by_key(&ticket, |entry| entry.ticket) else {
            return false;
        };
        let Entry { at, cost, .. } = self.entries[index];
        if at <= start || cost == 0 {
            return false;
        }
        self.set_cost(index, keep.min(cost));
        self.empty += usize::from(keep == 0);
        if self.empty * 2 > self.entries.len() {
            self.compact();
        }
        true
    }

    pub fn prune(&mut self, through: u64) {
        while let Some(oldest) = self.entries.front().filter(|oldest| oldest.at <= through) {
            self.empty -= usize::from(oldest.cost == 0);
            self.entries.pop_front();
            self.pruned += 1;
        }
        if self.entries.len() * 4 < self.entries.capacity() {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }

    fn first_after(&self, start: u64) -> usize {
        match self.entries.front() {
            Some(oldest) if oldest.at > start => 0,
            _ => self.entries.partition_point(|entry| entry.at <= start),
        }
    }

    fn number(&self, index: usize) -> u64 {
        self.pruned + index as u64 + 1
    }

    fn used_from(&self, mut index: usize) -> u64 {
        let mut used = 0u64;
        while let Some(entry) = self.entries.get(index) {
            used = used.saturating_add(entry.sum);
            index += lowbit(self.number(index)) as usize;
        }
        used
    }

    fn set_cost(&mut self, index: usize, cost: u64) {
        let change = cost.wrapping_sub(std::mem::replace(&mut self.entries[index].cost, cost));
        let mut next = Some(index);
        while let Some(index) = next {
            self.entries[index].sum = self.entries[index].sum.wrapping_add(change);
            next = index.checked_sub(lowbit(self.number(index)) as usize);
        }
    }

    fn compact(&mut self) {
        self.empty = 0;
        for entry in std::mem::take(&mut self.entries).into_iter().filter(|entry| entry.cost > 0) {
            self.push(entry.at, entry.ticket, entry.cost);
        }
    }
}
