'use strict';

// Checks each round's histories, prints what is wrong at once, and keeps only totals.

const { sleep } = require('../support/wait');
const checks = require('./checks');

/** @import { Auditor } from './auditor' */
/** @import { Admission, Audit, Failure, Span, Violation } from './checks' */
/** @import { Stall } from './stalls' */

/**
 * @typedef {object} History
 * @property {Admission[]} admissions
 * @property {Audit[]} audits
 * @property {Failure[]} failures
 * @property {unknown[]} receipts For another worker to settle.
 * @property {string[]} errors
 * @property {Record<string, number>} calls Those that Redis decided, by name.
 * @property {number} oldestPending
 */

const EXAMPLES = 3;
const AUDITS_AT_ONCE = 32;
/** No call or story is this old when it is checked. */
const REMEMBER_MS = 300_000;

class Findings {
  /** @type {Span[]} */
  outages = [];
  /** @type {Span[]} */
  losses = [];
  /** @type {Stall[]} */
  stalls = [];
  /** @type {Record<string, number>} By kind. */
  violations = {};
  /** @type {Record<string, number>} */
  calls = {};
  /** @type {string[]} Some busy keys, for resharding to move. */
  busyKeys = [];
  totals = { admissions: 0, audits: 0, failures: 0, unjudged: 0, stalls: 0, stalledMs: 0 };
  longestFailure = 0;
  /** @type {{ name: string, at: number }[]} */
  #faults = [];
  /** @type {Auditor[]} */
  #auditors = [];
  #windows = new checks.Windows();
  #start = Date.now();
  #stalledUntil = 0;

  /**
   * @param {() => Auditor} createAuditor
   * @param {(line: string) => void} print
   */
  constructor(createAuditor, print) {
    this.createAuditor = createAuditor;
    this.print = print;
  }

  /**
   * @param {string} text
   * @param {number} at
   */
  log(text, at = Date.now()) {
    this.print(`${((at - this.#start) / 1000).toFixed(1).padStart(7)} s  ${text}`);
  }

  /**
   * @param {string} name
   * @param {number} load The machine's load average.
   */
  beginFault(name, load) {
    this.#faults = [...this.#faults.slice(-100), { name, at: Date.now() }];
    this.log(`${name} (load ${load.toFixed(1)})`);
  }

  /** @param {Stall} stall */
  addStall(stall) {
    this.stalls.push(stall);
    this.totals.stalls++;
    this.totals.stalledMs += Math.max(0, stall.to - Math.max(stall.from, this.#stalledUntil));
    this.#stalledUntil = stall.to;
    this.log(`STALL: the machine held up ${stall.name} for ${stall.to - stall.from} ms`);
  }

  /** @param {Violation[]} violations */
  report(violations) {
    /** @type {Map<string, number>} */
    const counts = new Map();
    for (const { at, kind, text } of violations) {
      this.violations[kind] = (this.violations[kind] ?? 0) + 1;
      const count = (counts.get(kind) ?? 0) + 1;
      counts.set(kind, count);
      if (count > EXAMPLES) continue;
      const fault = this.#faults.findLast((each) => each.at <= at)?.name ?? 'no fault';
      this.log(`VIOLATION [${fault}] ${kind}: ${text}`, at);
    }
    for (const [kind, count] of counts)
      if (count > EXAMPLES) this.log(`VIOLATION ${kind}: ${count - EXAMPLES} more`);
  }

  /** @param {History[]} histories */
  async review(histories) {
    const now = Date.now();
    for (const [name, count] of histories.flatMap(({ calls }) => Object.entries(calls)))
      this.calls[name] = (this.calls[name] ?? 0) + count;
    const errors = histories.flatMap(({ errors }) => errors);
    this.report(errors.map((text) => ({ at: now, kind: 'wrong answer', text })));

    const admissions = histories.flatMap(({ admissions }) => admissions);
    const oldestPending = Math.min(...histories.map(({ oldestPending }) => oldestPending));
    this.totals.admissions += admissions.length;
    const steady = admissions.map(({ key }) => key).filter((key) => !key.startsWith('burst'));
    if (steady.length > 0) this.busyKeys = [...new Set(steady)].sort();
    this.report(this.#windows.check(admissions, oldestPending, this.losses));
    this.report(checks.checkPending(oldestPending, now));
    this.#reviewFailures(histories.flatMap(({ failures }) => failures));
    await this.#reviewAudits(histories.flatMap(({ audits }) => audits));

    for (const spans of [this.outages, this.losses, this.stalls])
      while (spans[0]?.to < now - REMEMBER_MS) spans.shift();
  }

  /** @param {Failure[]} failures */
  #reviewFailures(failures) {
    const violations = [];
    let unjudged = 0;
    for (const failure of failures) {
      const found = checks.checkFailure(failure, this.outages);
      if (found.length > 0 && checks.isExplainedByStall(failure, this.stalls)) unjudged++;
      else violations.push(...found);
      if (failure.call.startsWith('limit '))
        this.longestFailure = Math.max(this.longestFailure, failure.to - failure.from);
    }
    this.totals.failures += failures.length;
    this.totals.unjudged += unjudged;
    if (unjudged > 0) this.log(`UNJUDGED: ${unjudged} calls were degraded around a stall`);
    this.report(violations);
  }

  /** @param {Audit[]} audits */
  async #reviewAudits(audits) {
    /** @type {Violation[]} */
    const violations = [];
    const lanes = Array.from({ length: AUDITS_AT_ONCE }, async (_, lane) => {
      const auditor = (this.#auditors[lane] ??= this.createAuditor());
      const suspects = [];
      for (const audit of audits.filter((_, index) => index % AUDITS_AT_ONCE === lane)) {
        const observation = await auditor.observe(audit);
        if (checks.checkAudit(audit, observation, this.losses).length === 0)
          await auditor.forget(audit);
        else suspects.push({ audit, observation });
      }
      // A refund or reset may still be on its way from a backlog.
      if (suspects.length > 0) await sleep(checks.RECOVERY_MS);
      for (const { audit, observation } of suspects) {
        const latest = await auditor.observe(audit, observation);
        violations.push(...checks.checkAudit(audit, latest, this.losses));
      }
    });
    await Promise.all(lanes);
    this.totals.audits += audits.length;
    this.report(violations);
  }
}

module.exports = { Findings };
