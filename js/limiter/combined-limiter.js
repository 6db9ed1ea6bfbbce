'use strict';

// Several limiters that decide as one.

const { Call } = require('../bridge/call');
const { TAKE, PEEK, RESERVE, WAIT } = require('../bridge/native');
const { invalidArgument, invalidIdentifier, invalidOption } = require('../errors');
const { identifierFor, overridesByPart, unitsByPart } = require('../options/by-part');
const { isRecord } = require('../options/input');
const policy = require('../options/policy');
const { Combination } = require('./combination');
const { internalsOf } = require('./limiter');
const { readReceipt } = require('./receipt');
const { admissionBehind, retryAfterMs } = require('./results');

/** @import * as api from '../../index' */
/** @import { CombinedCall } from '../bridge/call' */

const { CALL_OPTIONS, MOST_LIMITS, ONE_UNIT, WAITING_OPTIONS, readCallOptions, readName } = policy;

/** Between the parts' own receipts, which are in the order of their names. */
const SEPARATOR = '~';

/** @implements {api.CombinedLimiter} */
class CombinedLimiter {
  #combination;
  #receiptOrder;

  /** @param {Combination} combination */
  constructor(combination) {
    this.#combination = combination;
    this.#receiptOrder = combination.names
      .toSorted()
      .map((name) => combination.names.indexOf(name));
  }

  /**
   * @param {unknown} identifiers
   * @param {object} [options]
   * @returns {Promise<api.RateLimitResult>}
   */
  limit(identifiers, options) {
    try {
      const calls = this.#callsFor(TAKE, identifiers, options);
      return this.#observe(this.#combination.decide(TAKE, calls), calls);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * @param {unknown} identifiers
   * @param {object} [options]
   */
  async peek(identifiers, options) {
    return this.#combination.decide(PEEK, this.#callsFor(PEEK, identifiers, options));
  }

  /**
   * @param {unknown} identifiers
   * @param {object} [options]
   * @returns {Promise<any>}
   */
  async reserve(identifiers, options) {
    const combination = this.#combination;
    const calls = this.#callsFor(RESERVE, identifiers, options);
    const result = await this.#observe(combination.decide(RESERVE, calls), calls);
    if (!result.allowed) return result;
    const admissions = combination.admissionsOf(/** @type {CombinedCall} */ (Call.behind(result)));
    const receipts = this.#receiptOrder.map((index) =>
      combination.parts[index].receiptFor(admissions[index]),
    );
    return Object.assign(result, { receipt: receipts.join(SEPARATOR) });
  }

  /**
   * @param {string} receipt
   * @param {unknown} cost
   */
  async settle(receipt, cost) {
    const { names, parts } = this.#combination;
    const texts =
      typeof receipt === 'string' ? receipt.split(SEPARATOR, parts.length + 1) : [receipt];
    const receipts = this.#receiptOrder.map((index, place) =>
      readReceipt(parts[index].settings.prefix, place < texts.length ? texts[place] : ''),
    );
    if (texts.length > parts.length) throw invalidArgument("receipt is another combination's");
    const costs = unitsByPart(cost, 'cost', 0, names);
    parts.forEach((part) => part.requireOpen());
    await Promise.all(
      this.#receiptOrder.map((index, place) =>
        parts[index].settle(receipts[place], costs[index], this.#combination.routeOf(index)),
      ),
    );
  }

  /**
   * @param {unknown} identifiers
   * @param {object} [options]
   */
  async acquire(identifiers, options) {
    const calls = this.#callsFor(WAIT, identifiers, options, WAITING_OPTIONS);
    return this.#observe(this.#combination.waiting.acquire(calls, options), calls);
  }

  /**
   * @param {api.RateLimitResult} result
   * @param {unknown} [amount]
   */
  async refund(result, amount) {
    const { names, parts, shape } = this.#combination;
    const amounts =
      amount === undefined
        ? []
        : unitsByPart(amount, 'amount', 0, names).map((units) => units ?? 0);
    parts.forEach((part) => part.requireOpen());
    const call = result?.allowed === false ? undefined : admissionBehind(result, shape);
    const given =
      call && (await this.#combination.refund(/** @type {CombinedCall} */ (call), amounts));
    return Object.fromEntries(names.map((name, index) => [name, given?.[index] ?? 0]));
  }

  /** @param {api.RateLimitResult} result */
  retryAfterMs(result) {
    return retryAfterMs(result, this.#combination.stamp, this.#combination.clock);
  }

  /**
   * @param {number} action
   * @param {unknown} identifiers
   * @param {unknown} options
   */
  #callsFor(action, identifiers, options, known = CALL_OPTIONS) {
    const { names, parts } = this.#combination;
    const { cost, maxRequests } =
      options === undefined || options === null ? {} : readCallOptions(options, this, known);
    const costs = cost === undefined ? undefined : unitsByPart(cost, 'cost', 1, names);
    const overrides = maxRequests === undefined ? undefined : overridesByPart(maxRequests, names);
    return parts.map((part, index) => {
      const limits =
        overrides && part.policy.readOverride(overrides[index], `maxRequests.${names[index]}`);
      const demand = costs || limits ? { cost: costs?.[index] ?? 1, limits } : ONE_UNIT;
      try {
        return part.callFor(action, identifierFor(identifiers, names[index]), demand);
      } catch (/** @type {any} */ error) {
        if (error?.code !== 'ERR_RATE_LIMIT_INVALID_IDENTIFIER') throw error;
        throw invalidIdentifier(`${error.message} (for the part ${JSON.stringify(names[index])})`);
      }
    });
  }

  /**
   * @param {Promise<api.RateLimitResult>} decision
   * @param {Call[]} calls
   */
  #observe(decision, calls) {
    return this.#combination.parts.reduce(
      (observed, part, index) => part.reporter.observe(observed, calls[index]),
      decision,
    );
  }
}

/** @param {unknown} limiters */
function combineLimiters(limiters) {
  const entries = isRecord(limiters) && !internalsOf(limiters) ? Object.entries(limiters) : [];
  if (entries.length < 1 || entries.length > MOST_LIMITS) {
    throw invalidOption(
      `combineLimiters takes 1 to ${MOST_LIMITS} limiters by name, such as { user, tenant }`,
    );
  }
  const parts = entries.map(([name, limiter]) => {
    const part = internalsOf(limiter);
    if (!part)
      throw invalidOption(`The part ${JSON.stringify(name)} must come from createRateLimiter`);
    part.requireOpen();
    return part;
  });
  const names = entries.map(([name]) => readName(name, "A part's name"));
  return new CombinedLimiter(new Combination(names, parts));
}

module.exports = { combineLimiters };
