//! What the limiters of one process must agree on when they write to the same keys.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::policy::Policy;

#[derive(Default)]
struct Group {
    /// How many limiters have each policy.
    policies: HashMap<Policy, usize>,
    common: Arc<Common>,
}

#[derive(Default)]
struct Common {
    retention: AtomicU64,
    reliefs: AtomicU64,
}

impl Group {
    fn update_retention(&self) {
        let longest = self.policies.keys().map(Policy::longest_window).max();
        self.common.retention.store(longest.unwrap_or(0), Relaxed);
    }
}

fn groups() -> MutexGuard<'static, HashMap<String, Group>> {
    static GROUPS: LazyLock<Mutex<HashMap<String, Group>>> = LazyLock::new(Mutex::default);
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A limiter's place among those on the same store and prefix.
pub struct Sharing {
    name: Option<String>,
    policy: Policy,
    common: Arc<Common>,
    reliefs_seen: u64,
    /// Whether this limiter brought a second policy, or a further one, to the keys.
    pub clashes: bool,
}

impl Sharing {
    /// `name` stands for the store and the prefix. Without one, the keys are private.
    pub fn join(name: Option<String>, policy: &Policy) -> Self {
        let (mut groups, mut private) = (groups(), Group::default());
        let group = name.clone().map_or(&mut private, |name| groups.entry(name).or_default());
        let clashes = !group.policies.is_empty() && !group.policies.contains_key(policy);
        *group.policies.entry(policy.clone()).or_default() += 1;
        group.update_retention();
        let common = group.common.clone();
        let reliefs_seen = common.reliefs.load(Relaxed);
        Self { name, policy: policy.clone(), common, reliefs_seen, clashes }
    }

    /// The longest window among them: a shorter one must not prune what it needs.
    pub fn retention(&self) -> u64 {
        self.common.retention.load(Relaxed)
    }

    /// A relief is a reset or a refund: it can undo a denial that another limiter has cached.
    pub fn announce_relief(&mut self) {
        self.common.reliefs.fetch_add(1, Relaxed);
        self.reliefs_seen += 1;
    }

    /// Whether another limiter announced one since the last look.
    pub fn take_news_of_relief(&mut self) -> bool {
        let reliefs = self.common.reliefs.load(Relaxed);
        std::mem::replace(&mut self.reliefs_seen, reliefs) != reliefs
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        let (Some(name), mut groups) = (&self.name, groups()) else { return };
        let Some(group) = groups.get_mut(name) else { return };
        group.policies.retain(|policy, limiters| {
            *limiters -= usize::from(*policy == self.policy);
            *limiters > 0
        });
        group.update_retention();
        if group.policies.is_empty() {
            groups.remove(name);
        }
    }
}
