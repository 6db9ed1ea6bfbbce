'use strict';

/**
 * A set in the order of adding. A native one steps over every deleted member to find its first,
 * which makes emptying a long one from the front quadratic.
 *
 * @template T
 */
class OrderedSet {
  /** @typedef {{ value: T, previous: Link | undefined, next: Link | undefined }} Link */

  /** @type {Map<T, Link>} */
  #links = new Map();
  /** @type {Link | undefined} */
  #first;
  /** @type {Link | undefined} */
  #last;

  get first() {
    return this.#first?.value;
  }

  get size() {
    return this.#links.size;
  }

  /** @param {T} value */
  has(value) {
    return this.#links.has(value);
  }

  /** @param {T} value */
  add(value) {
    if (this.has(value)) return;
    const link = { value, previous: this.#last, next: undefined };
    if (this.#last) this.#last.next = link;
    else this.#first = link;
    this.#links.set(value, (this.#last = link));
  }

  /** @param {T} value */
  delete(value) {
    const link = this.#links.get(value);
    if (!link) return;
    this.#links.delete(value);
    if (link.previous) link.previous.next = link.next;
    else this.#first = link.next;
    if (link.next) link.next.previous = link.previous;
    else this.#last = link.previous;
  }

  /** The member that it is at may be deleted meanwhile. */
  *[Symbol.iterator]() {
    for (let link = this.#first; link; link = link.next) yield link.value;
  }
}

module.exports = { OrderedSet };
