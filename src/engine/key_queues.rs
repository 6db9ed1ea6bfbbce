//! Operations waiting for the store, in one queue for each key.
//!
//! A key is in one batch at a time. So its calls keep their order however batches are split,
//! redirected or sent again, while calls on other keys never wait for it. An operation over several
//! keys is in each one's queue, and joins a batch once all that are ahead of it have.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ahash::AHashMap;
use slab::Slab;
use smallvec::SmallVec;

use crate::model::key::Key;
use crate::model::operation::{Action, CallId, Demand, MOST_CALLS_IN_A_RUN, Operation};
use crate::store::{Node, Work};

/// Larger batches are no cheaper, and leave Node and Redis idle in turn.
const MOST_OPERATIONS_IN_A_BATCH: usize = 64;
/// Operations over several keys mostly share one, so the next batch could not leave anyway.
const MOST_JOINED_OPERATIONS: usize = 256;
/// After a burst that took more room than this, the room is given back.
const KEPT_CAPACITY: usize = 16_384;

struct Place {
    /// `None` while the store has it.
    operation: Option<Operation>,
    is_finished: bool,
    lane: usize,
    /// The places directly behind it, one for each key that has one.
    behind: SmallVec<[u32; 2]>,
    /// How many of the places directly ahead of it are still taken.
    ahead: u32,
    /// A batch, and how many of those are in it.
    joined: (u64, u32),
}

/// The operations that are bound for one node.
struct Lane {
    node: Node,
    /// Those with nothing ahead of them.
    ready: VecDeque<u32>,
    out: usize,
}

/// What the engine makes of an operation that could join a batch.
pub enum Choice {
    Send(Work),
    /// It was answered without the store. Only for one that has nothing ahead of it.
    Answered,
    /// It must wait for the next batch. Only for one that has something ahead of it.
    Hold,
    /// These, all on one of its keys, must go first. Only for one that has nothing ahead of it.
    After(Vec<Operation>),
}

/// `memcmp` is slow on the dangling pointer of an empty string, and most have only that node.
fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

#[derive(Default)]
pub struct KeyQueues {
    places: Slab<Place>,
    /// The last place in each key's queue.
    last: AHashMap<Key, u32>,
    lanes: Vec<Lane>,
    batches: u64,
    calls: usize,
}

impl KeyQueues {
    /// Waiting or out.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// With no call pending, what is left are replays from the backlog.
    pub fn has_replays(&self) -> bool {
        self.calls == 0 && !self.places.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.last.contains_key(key)
    }

    /// Adds a take to the run at the end of its key's queue, if there is one of the same demand.
    pub fn extend_run(&mut self, key: &str, demand: &Demand, call: CallId) -> bool {
        let run = self.last.get(key).map(|place| &mut self.places[*place as usize]);
        let Some(Place { operation: Some(run), is_finished: false, .. }) = run else {
            return false;
        };
        let fits = run.calls.len() < MOST_CALLS_IN_A_RUN
            && run.lone_take().is_some_and(|part| part.demand == *demand);
        if fits {
            run.calls.push(call);
            self.calls += 1;
        }
        fits
    }

    pub fn push(&mut self, operation: Operation, node: Option<Node>) {
        let (place, mut ahead) = (self.places.vacant_key() as u32, 0);
        for key in operation.keys() {
            if let Some(before) = self.last.insert(key.clone(), place).filter(|it| *it != place) {
                self.places[before as usize].behind.push(place);
                ahead += 1;
            }
        }
        let lane = self.lane_for(node.as_deref().unwrap_or_default());
        if ahead == 0 {
            self.lanes[lane].ready.push_back(place);
        }
        self.insert(operation, lane, ahead);
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    /// The lane's node and whether it has operations out, if it has a batch (or a full one) to send.
    pub fn ready_lane(&self, lane: usize, only_full: bool) -> Option<(Node, bool)> {
        let Lane { node, ready, out } = self.lanes.get(lane)?;
        let fewest = if only_full { MOST_OPERATIONS_IN_A_BATCH } else { 1 };
        (ready.len() >= fewest).then(|| (node.clone(), *out > 0))
    }

    /// `choose` is shown each operation, and whether it has nothing ahead of it.
    pub fn next_batch(
        &mut self,
        lane: usize,
        most_work: Work,
        mut choose: impl FnMut(&Operation, bool) -> Choice,
    ) -> Vec<Operation> {
        self.batches += 1;
        let capacity = self.lanes[lane].ready.len().min(MOST_OPERATIONS_IN_A_BATCH);
        let mut batch = Vec::with_capacity(capacity);
        let mut joining = Vec::new();
        let (mut work, mut most) = (0, MOST_OPERATIONS_IN_A_BATCH);
        while work < most_work
            && batch.len() < most
            && let Some(index) = joining.pop().or_else(|| self.lanes[lane].ready.pop_front())
        {
            let place = &mut self.places[index as usize];
            let Some(operation) = place.operation.take() else { continue };
            let is_first = place.ahead == 0;
            // A reset may take several script calls, so it has its key to itself.
            let is_reset = matches!(operation.action, Action::Reset);
            let choice =
                if is_reset && !is_first { Choice::Hold } else { choose(&operation, is_first) };
            match choice {
                Choice::Hold => place.operation = Some(operation),
                Choice::After(earlier) => {
                    place.operation = Some(operation);
                    self.put_ahead(index, earlier);
                }
                Choice::Answered => self.leave(operation),
                Choice::Send(more) => {
                    self.lanes[place.lane].out += 1;
                    if !is_reset && !place.behind.is_empty() {
                        self.join_behind(index, &mut joining);
                    }
                    if operation.parts.len() > 1 {
                        most = MOST_JOINED_OPERATIONS;
                    }
                    work += more;
                    batch.push(operation);
                }
            }
        }
        batch
    }

    pub fn finish(&mut self, operation: Operation) {
        self.lanes[self.places[operation.place as usize].lane].out -= 1;
        self.leave(operation);
        if self.places.is_empty() && self.places.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
    }

    fn lane_for(&mut self, node: &str) -> usize {
        self.lanes.iter().position(|lane| is_same(&lane.node, node)).unwrap_or_else(|| {
            self.lanes.push(Lane { node: node.into(), ready: VecDeque::new(), out: 0 });
            self.lanes.len() - 1
        })
    }

    /// Gives it the vacant place, and returns that.
    fn insert(&mut self, mut operation: Operation, lane: usize, ahead: u32) -> u32 {
        self.calls += operation.calls.len();
        operation.place = self.places.vacant_key() as u32;
        self.places.insert(Place {
            operation: Some(operation),
            is_finished: false,
            lane,
            behind: SmallVec::new(),
            ahead,
            joined: (0, 0),
        }) as u32
    }

    fn put_ahead(&mut self, mut first: u32, operations: Vec<Operation>) {
        let lane = self.places[first as usize].lane;
        for operation in operations.into_iter().rev() {
            let place = self.insert(operation, lane, 0);
            self.places[place as usize].behind.push(first);
            self.places[first as usize].ahead += 1;
            first = place;
        }
        self.lanes[lane].ready.push_front(first);
    }

    /// Lists the places behind this one that now have all that is ahead of them in the batch.
    fn join_behind(&mut self, index: u32, joining: &mut Vec<u32>) {
        for next in self.places[index as usize].behind.clone() {
            let Place { joined, ahead, .. } = &mut self.places[next as usize];
            *joined = (self.batches, if joined.0 == self.batches { joined.1 + 1 } else { 1 });
            if joined.1 == *ahead {
                joining.push(next);
            }
        }
    }

    /// An operation keeps its place until those ahead of it are finished too.
    fn leave(&mut self, operation: Operation) {
        self.calls -= operation.calls.len();
        let place = &mut self.places[operation.place as usize];
        if place.ahead > 0 {
            (place.is_finished, place.operation) = (true, Some(operation));
            return;
        }
        let (mut leaving, mut next) = (Vec::new(), Some(operation));
        while let Some(operation) = next {
            for part in operation.parts {
                if let Entry::Occupied(last) = self.last.entry(part.key)
                    && *last.get() == operation.place
                {
                    last.remove();
                }
            }
            for index in self.places.remove(operation.place as usize).behind {
                let place = &mut self.places[index as usize];
                place.ahead -= 1;
                if place.ahead == 0 && place.is_finished {
                    leaving.extend(place.operation.take());
                } else if place.ahead == 0 && place.operation.is_some() {
                    self.lanes[place.lane].ready.push_back(index);
                }
            }
            next = leaving.pop();
        }
    }
}
