'use strict';

// What must hold of a recorded history. Each check returns what is wrong with it.
// Times are epoch ms: every process and server of a run has this machine's clock.

/**
 * One that Redis made, at the time `at`.
 *
 * @typedef {{ key: string, at: number, cost: number, windowMs: number, limit: number }} Admission
 */

/**
 * A call that Redis did not decide: a degraded result, or an error of the store.
 *
 * @typedef {{ keys: string[], way: string, call: string, from: number, to: number, clientLateSince?: number }} Failure
 */

/**
 * The calls on an identifier that is used once, and what they may have left in Redis.
 *
 * @typedef {object} Audit
 * @property {string} story The calls, and what they were told.
 * @property {string} prefix
 * @property {string} id
 * @property {string} key
 * @property {{ from: number, to: number }[]} calls
 * @property {number} to
 * @property {number[]} used The units that Redis may hold now: several if a reply was lost.
 * @property {number[]} usedEarlier What it may hold if a failover lost some of the calls.
 * @property {boolean[]} blocked
 * @property {number} chargedBy When the first call settled.
 * @property {string} [twin] The prefix of a part that is charged in the same atomic step.
 */

/** @typedef {{ used: number, blocked: boolean, chargedAt?: number, twinUsed?: number }} Observation */

/**
 * An outage, in which calls on some keys may fail, or a loss, in which what was written to them may
 * be forgotten.
 *
 * @typedef {object} Span
 * @property {number} from
 * @property {number} to
 * @property {(key: string) => boolean} covers
 * @property {boolean} [usersClientsOnly] An outage that a limiter with a URL is already out of.
 * @property {number} [since] When a loss happened, if it is later than `from`.
 */

/** @typedef {{ at: number, kind: string, text: string }} Violation */

/** A script that starts just before its deadline may end just after it. */
const CLOCK_GRAIN_MS = 2;
/** How long after an outage a new call may still fail. */
const RECOVERY_MS = 1000;
const LONGEST_WAIT_MS = 60_000;

/**
 * @param {{ from: number, to: number }} a
 * @param {{ from: number, to: number }} b
 */
const overlap = (a, b) => a.from <= b.to && b.from <= a.to;

/** Holds only the admissions that a later one could share a window with. */
class Windows {
  /** @type {Map<string, Admission[]>} */
  #byKey = new Map();
  #checkedUntil = -Infinity;

  get size() {
    return [...this.#byKey.values()].reduce((sum, { length }) => sum + length, 0);
  }

  /**
   * @param {Admission[]} admissions
   * @param {number} completeUntil No admission before this time is still to come.
   * @param {Span[]} losses
   * @returns {Violation[]}
   */
  check(admissions, completeUntil, losses) {
    for (const admission of admissions) {
      if (!this.#byKey.has(admission.key)) this.#byKey.set(admission.key, []);
      this.#byKey.get(admission.key)?.push(admission);
    }
    const violations = [];
    for (const [key, log] of this.#byKey) {
      log.sort((a, b) => a.at - b.at);
      const itsLosses = losses.filter((loss) => loss.covers(key));
      let oldest = 0;
      for (const [index, { at, windowMs }] of log.entries()) {
        while (log[oldest].at <= at - windowMs) oldest++;
        if (at < this.#checkedUntil || at >= completeUntil) continue;
        violations.push(...checkWindow(log.slice(oldest, index + 1), itsLosses));
      }
      const kept = log.filter(({ at, windowMs }) => at + windowMs > completeUntil);
      if (kept.length > 0) this.#byKey.set(key, kept);
      else this.#byKey.delete(key);
    }
    this.#checkedUntil = Math.max(this.#checkedUntil, completeUntil);
    return violations;
  }
}

/**
 * A loss gives back the units that it may have taken, and never more than one quota.
 *
 * @param {Admission[]} window Up to the admission that is judged.
 * @param {Span[]} losses
 */
function checkWindow(window, losses) {
  const { key, at, limit } = window[window.length - 1];
  const unitsOf = (/** @type {Admission[]} */ some) => some.reduce((sum, a) => sum + a.cost, 0);
  let allowed = limit;
  for (const { from, to, since = from } of losses) {
    const lost = window.filter((each) => at >= since && from <= each.at && each.at <= to);
    allowed += Math.min(limit, unitsOf(lost));
  }
  const used = unitsOf(window);
  const text = `${key} admitted ${used} units in one window, against ${limit}`;
  return used > allowed ? [{ at, kind: 'over the limit', text }] : [];
}

/**
 * @param {Audit} audit
 * @param {Observation} observation
 * @param {Span[]} losses
 * @returns {Violation[]}
 */
function checkAudit(audit, { used, blocked, chargedAt, twinUsed = used }, losses) {
  const mayBeLost = losses.some(
    (loss) => audit.calls.some((call) => overlap(loss, call)) && loss.covers(audit.key),
  );
  /** @type {(kind: string, text: string) => Violation[]} */
  const found = (kind, text) => [
    { at: audit.to, kind, text: `${audit.key} ${text}, after: ${audit.story}` },
  ];
  if (!audit.used.includes(used) && !(mayBeLost && audit.usedEarlier.includes(used)))
    return found('wrong charge', `holds ${used} units, not ${audit.used.join(' or ')}`);
  if (!audit.blocked.includes(blocked) && !mayBeLost)
    return found('wrong block', blocked ? 'is blocked' : 'is not blocked');
  if (twinUsed !== used && !mayBeLost)
    return found('not atomic', `holds ${used} units, and the other part ${twinUsed}`);
  if (chargedAt && chargedAt > audit.chargedBy + CLOCK_GRAIN_MS)
    return found('late charge', `was charged ${chargedAt - audit.chargedBy} ms after its answer`);
  return [];
}

/**
 * @param {Failure} failure
 * @param {Span[]} outages
 * @returns {Violation[]}
 */
function checkFailure(failure, outages) {
  const { keys, way, call, from, to } = failure;
  // An outage lasts for as long as a user's client sits on a command from that time.
  const waited = { from: Math.min(from, failure.clientLateSince ?? from), to };
  const explains = (/** @type {Span} */ outage) =>
    overlap({ from: outage.from, to: outage.to + RECOVERY_MS }, waited) &&
    !(outage.usersClientsOnly && way === 'url') &&
    keys.some(outage.covers);
  if (outages.some(explains)) return [];
  const text = `${call} on ${keys.join(' and ')} (${way}), after ${to - from} ms`;
  return [{ at: to, kind: 'degraded on a healthy Redis', text }];
}

/**
 * @param {{ from: number, to: number }} failure
 * @param {{ from: number, to: number }[]} stalls
 */
const isExplainedByStall = (failure, stalls) =>
  stalls.some(({ from, to }) => overlap({ from, to: to + RECOVERY_MS }, failure));

/**
 * @param {number} oldestPending When the oldest call that has not settled was made.
 * @param {number} now
 * @returns {Violation[]}
 */
function checkPending(oldestPending, now) {
  const text = `a call has been pending for ${now - oldestPending} ms`;
  return now - oldestPending > LONGEST_WAIT_MS ? [{ at: now, kind: 'unsettled', text }] : [];
}

module.exports = {
  RECOVERY_MS,
  Windows,
  checkAudit,
  checkFailure,
  checkPending,
  isExplainedByStall,
};
