//! How often each kind of case came up, to show that a run wasn't trivial.

use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Coverage(RefCell<BTreeMap<&'static str, usize>>);

impl Coverage {
    pub fn count(&self, case: &'static str, came_up: bool) {
        if came_up {
            *self.0.borrow_mut().entry(case).or_default() += 1;
        }
    }

    pub fn expect(&self, cases: &[&str], more_than: usize) {
        for case in cases {
            let count = self.0.borrow().get(case).copied().unwrap_or(0);
            assert!(count > more_than, "too few cases of \"{case}\": {count}");
        }
    }
}
