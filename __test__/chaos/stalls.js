'use strict';

// Notices when the machine, and not the run, keeps a process from running.

const fs = require('node:fs');

/** @typedef {{ name: string, from: number, to: number }} Stall */
/** @typedef {{ ranMs: number, waitedMs: number }} Sample */

const SAMPLE_MS = 50;

/**
 * Linux counts the time that a process has run, and has waited for a processor. One that is frozen
 * or idle does neither.
 *
 * @param {number | undefined} pid
 * @returns {Sample | undefined}
 */
function sample(pid) {
  try {
    const [ran, waited] = fs.readFileSync(`/proc/${pid}/schedstat`, 'utf8').split(' ');
    return { ranMs: Number(ran) / 1e6, waitedMs: Number(waited) / 1e6 };
  } catch {
    return undefined;
  }
}

/**
 * A process that takes turns on a busy machine is slow, which the product must bear. One that gets
 * no turn is stalled. A wait is counted when it ends, so a long one shows between two samples.
 *
 * @param {Sample} before
 * @param {Sample} after
 * @param {number} shortestMs
 */
function wasStalled(before, after, shortestMs) {
  const waitedMs = after.waitedMs - before.waitedMs;
  return waitedMs >= shortestMs && waitedMs > 9 * (after.ranMs - before.ranMs);
}

/**
 * @param {() => [string, number | undefined][]} processes Their names and ids.
 * @param {number} shortestMs
 * @param {(stall: Stall) => void} onStall
 * @returns {() => void} Stops watching.
 */
function watchForStalls(processes, shortestMs, onStall) {
  /** @type {Map<number | undefined, Sample | undefined>} */
  let samples = new Map();
  let lastTick = Date.now();
  const timer = setInterval(() => {
    const now = Date.now();
    // The links run in this process. This also shows a pause of the whole machine.
    if (now - lastTick >= SAMPLE_MS + shortestMs)
      onStall({ name: 'the links', from: lastTick, to: now });
    lastTick = now;
    const earlier = samples;
    samples = new Map();
    for (const [name, pid] of processes()) {
      const [before, after] = [earlier.get(pid), sample(pid)];
      samples.set(pid, after);
      if (before && after && wasStalled(before, after, shortestMs))
        onStall({ name, from: now - Math.round(after.waitedMs - before.waitedMs), to: now });
    }
  }, SAMPLE_MS);
  return () => clearInterval(timer);
}

module.exports = { wasStalled, watchForStalls };
