//! Calls waiting for the store, in one line for each key.
//!
//! A key is in one batch at a time. So its calls keep their order however batches are split,
//! redirected or sent again, while calls on other keys never wait for it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ahash::AHashMap;
use smallvec::smallvec;

use crate::call::{Action, Tag};
use crate::key::Key;
use crate::store::{MOST_CALLS_IN_A_STEP, Step};

/// Larger batches are no cheaper, and leave Node and Redis idle in turn.
const MOST_STEPS_IN_A_BATCH: usize = 64;
/// Redis serves nobody else while a script runs.
const MOST_CALLS_IN_A_BATCH: usize = 2048;
/// A burst waits here, where it can't time out, and not in the store.
const MOST_STEPS_OUT: usize = 2048;
const MOST_CALLS_OUT: usize = 8192;

#[derive(Default)]
struct Line {
    waiting: VecDeque<Step>,
    steps_out: usize,
}

#[derive(Default)]
pub struct Lines {
    lines: AHashMap<Key, Line>,
    /// The keys with steps waiting and none out.
    ready: VecDeque<Key>,
    steps_out: usize,
    calls_out: usize,
    calls: usize,
}

impl Lines {
    /// Waiting or out.
    pub fn calls(&self) -> usize {
        self.calls
    }

    pub fn has(&self, key: &str) -> bool {
        self.lines.contains_key(key)
    }

    pub fn can_fill_batch(&self) -> bool {
        self.ready.len() >= MOST_STEPS_IN_A_BATCH
    }

    pub fn push(&mut self, key: &str, action: Action, tag: Tag) {
        self.calls += 1;
        let key = Key::from(key);
        let line = self.lines.entry(key.clone()).or_insert_with(|| {
            self.ready.push_back(key.clone());
            Line::default()
        });
        match line.waiting.back_mut() {
            Some(last)
                if matches!(action, Action::Take(_))
                    && last.action == action
                    && last.tags.len() < MOST_CALLS_IN_A_STEP =>
            {
                last.tags.push(tag);
            }
            _ => line.waiting.push_back(Step { key, action, tags: smallvec![tag] }),
        }
    }

    /// `answer_locally` is offered each step that has none ahead of it, and may take it.
    pub fn next_batch(
        &mut self,
        mut answer_locally: impl FnMut(&Step) -> bool,
    ) -> Option<Vec<Step>> {
        if self.ready.is_empty()
            || self.steps_out >= MOST_STEPS_OUT
            || self.calls_out >= MOST_CALLS_OUT
        {
            return None;
        }
        let mut batch = Vec::with_capacity(self.ready.len().min(MOST_STEPS_IN_A_BATCH));
        let mut calls = 0;
        let has_room =
            |steps, calls| steps < MOST_STEPS_IN_A_BATCH && calls < MOST_CALLS_IN_A_BATCH;
        while has_room(batch.len(), calls)
            && let Some(key) = self.ready.pop_front()
            && let Entry::Occupied(mut entry) = self.lines.entry(key)
        {
            let line = entry.get_mut();
            while has_room(batch.len(), calls)
                && let Some(step) = line.waiting.pop_front()
            {
                if line.steps_out == 0 && answer_locally(&step) {
                    self.calls -= step.tags.len();
                } else {
                    line.steps_out += 1;
                    calls += step.tags.len();
                    batch.push(step);
                }
            }
            if line.steps_out == 0 {
                entry.remove();
            }
        }
        self.steps_out += batch.len();
        self.calls_out += calls;
        (!batch.is_empty()).then_some(batch)
    }

    pub fn finish(&mut self, step: Step) {
        self.steps_out -= 1;
        self.calls_out -= step.tags.len();
        self.calls -= step.tags.len();
        let Entry::Occupied(mut entry) = self.lines.entry(step.key) else { return };
        entry.get_mut().steps_out -= 1;
        match entry.get() {
            Line { steps_out: 1.., .. } => {}
            Line { waiting, .. } if waiting.is_empty() => drop(entry.remove()),
            _ => self.ready.push_back(entry.key().clone()),
        }
        // Give back what a burst took.
        if self.calls == 0 && self.lines.capacity() > 8 * MOST_STEPS_OUT {
            *self = Self::default();
        }
    }
}
