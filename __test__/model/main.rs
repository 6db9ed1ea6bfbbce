//! Holds the engine and both stores to one naive model. `SEEDS=200` runs it longer, and `SEEDS=7..8`
//! runs one trial again, which is too little for the coverage checks that follow.

mod coverage;
mod judge;
mod leases;
mod naive;
mod plan;
mod rare;
#[path = "../support/mod.rs"]
mod support;
mod trial;

use self::coverage::Coverage;
use self::plan::Theme;
use self::support::timed_redis::TimedRedis;
use self::trial::Trial;

const EVERYWHERE: &[&str] = &["admission", "refund", "peek", "usage", "charge", "own limits"];
const COMBINATIONS: &[&str] = &["combined admission", "denial by another part"];
const RECEIPTS: &[&str] =
    &["higher settlement", "settlement after a refund", "settlement that is refused"];
const MARKS: &[&str] = &["block by a denial", "unblock", "overridden", "reset under an override"];
const HOLDS: &[&str] = &["denial of a hold", "renewal", "release"];
const RESENDS: &[&str] =
    &["lost reply", "late copy", "repeated admission", "repeated charge", "repeated change"];
const CELLS: &[&str] = &["cells", "refund from a cell", "settlement among cells"];
const PERIODS: &[&str] = &["full period", "change across a boundary"];
const HUGE_COSTS: &[&str] = &["near the most units", "charge that is cut"];
const CLOCK_STEPS: &[&str] = &["denial while the clock is behind"];

fn run(trials: u64, cases: &[&[&str]], trial: impl Fn(u64, &mut TimedRedis, &Coverage)) {
    let seeds = std::env::var("SEEDS").unwrap_or(trials.to_string());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let (mut redis, coverage) = (TimedRedis::start(), Coverage::default());
    (first.parse().unwrap()..end.parse().unwrap())
        .for_each(|seed| trial(seed, &mut redis, &coverage));
    println!("{coverage:?}");
    coverage.expect(&cases.concat(), 0);
}

fn on_redis(theme: Theme, trials: u64, cases: &[&[&str]]) {
    let cases = [cases, &[EVERYWHERE]].concat();
    run(trials, &cases, |seed, redis, coverage| Trial::run(theme, false, seed, redis, coverage));
}

#[test]
fn windows_and_holds() {
    let cases = &["cached denial", "denial by a claim", "shared entry", "over the limit"];
    on_redis(Theme::Windows, 9, &[COMBINATIONS, RECEIPTS, MARKS, HOLDS, RESENDS, cases]);
}

#[test]
fn cells() {
    on_redis(
        Theme::Cells,
        6,
        &[COMBINATIONS, RECEIPTS, RESENDS, CELLS, &["counted too long", "unsure"]],
    );
}

#[test]
fn a_flood_on_one_key() {
    on_redis(Theme::Flood, 1, &[CELLS, &["bounded log"]]);
}

#[test]
fn calendar_periods() {
    on_redis(Theme::Periods, 6, &[COMBINATIONS, RECEIPTS, MARKS, RESENDS, CELLS, PERIODS]);
}

#[test]
fn several_policies_on_one_prefix() {
    on_redis(Theme::SharedPrefix, 6, &[RESENDS, &["cells"]]);
}

#[test]
fn a_clock_that_steps_back() {
    on_redis(Theme::ClockSteps, 4, &[CLOCK_STEPS]);
}

#[test]
fn totals_near_the_largest_exact_number() {
    on_redis(Theme::HugeCosts, 4, &[HUGE_COSTS]);
}

#[test]
fn parts_that_are_charged_apart() {
    on_redis(Theme::Apart, 3, &[COMBINATIONS, HOLDS, &["apart"]]);
}

#[test]
fn a_lone_limiter_with_leases() {
    on_redis(Theme::Leases, 5, &[PERIODS, &["leased", "leased combination", "overridden"]]);
}

#[test]
fn a_troubled_fleet_with_leases() {
    let cases = [
        "leased",
        "leased combination",
        "leased under an override",
        "refund",
        "denial",
        "nearly full window",
    ];
    run(2, &[&cases], leases::run);
}

#[test]
fn the_memory_store() {
    let cases =
        [EVERYWHERE, COMBINATIONS, RECEIPTS, MARKS, HOLDS, PERIODS, HUGE_COSTS, CLOCK_STEPS];
    run(6, &cases, |seed, redis, coverage| {
        for theme in [Theme::Windows, Theme::Periods, Theme::ClockSteps, Theme::HugeCosts] {
            Trial::run(theme, true, seed, redis, coverage);
        }
    });
}
