use std::rc::Rc;

use redis_sliding_window_limiter_rs::model::admission::{Admission, Balance, Refund};

fn balance(held: u64, cost: u64) -> Rc<Balance> {
    Balance::new(Admission { member: 1, at: 0, seen: 0, reserved: false }, held, cost)
}

/// What the store gives back, what it keeps, and what the caller is told.
fn numbers(refund: &Refund) -> (u64, u64, u64) {
    (refund.units, refund.keep, refund.total())
}

#[test]
fn refunds_add_up_to_the_cost_and_no_more() {
    let balance = balance(10, 10);
    let refunds = [3, 0, 100, 1].map(|wanted| numbers(&balance.refund(wanted)));
    assert_eq!(refunds, [(3, 7, 3), (0, 7, 0), (7, 0, 7), (0, 0, 0)]);
}

#[test]
fn calls_that_share_an_admission_each_refund_their_own_part() {
    let first = balance(15, 5);
    let second = first.beside(5);
    assert_eq!(numbers(&first.refund(100)), (5, 10, 5));
    assert_eq!(numbers(&second.refund(2)), (2, 8, 2));
    assert_eq!(numbers(&first.refund(1)), (0, 8, 0));
}

#[test]
fn a_refund_that_was_not_made_can_be_asked_for_again() {
    let balance = balance(10, 10);
    balance.refund(4).undo();
    assert_eq!(numbers(&balance.refund(100)), (10, 0, 10));
}

#[test]
fn the_retry_of_a_rejected_refund_reports_it_and_gives_nothing_twice() {
    let balance = balance(10, 10);
    balance.refund(4).defer(true);
    balance.refund(4).undo();
    balance.refund(4).defer(true);
    assert_eq!(numbers(&balance.refund(4)), (0, 6, 4));
    assert_eq!(numbers(&balance.refund(100)), (6, 0, 6));
}

#[test]
fn a_refund_that_resolved_to_nothing_is_reported_once_the_rest_is_used_up() {
    let balance = balance(10, 10);
    balance.refund(4).defer(false);
    assert_eq!(numbers(&balance.refund(4)), (4, 2, 4));
    assert_eq!(numbers(&balance.refund(100)), (2, 0, 6));
    assert_eq!(numbers(&balance.refund(100)), (0, 0, 0));
}
