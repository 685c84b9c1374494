// One search of a topic. The broker keeps nothing between its steps, so it can stop at any of them.

import { get, Refusal } from "../api.js";
import { refresh } from "../route.js";

/** It pauses each time that so many more matches are known to be the newest. */
const PAGE = 50;
/** The matches that one step asks for. */
const STEP = 20;
/** The steps that are under way at a time, each in another partition. */
const AT_ONCE = 3;
/** The page is drawn again at most so often. */
const DRAW_MS = 150;

/** @typedef {LogRecord & {partition: number}} Match */

/** How far one partition has been searched. */
class Front {
  /** @type {number | null | undefined} Undefined before the first step, and null after the last. */
  next = undefined;
  /** What is left is taken to be no newer than this. */
  time = Infinity;
  /** The high watermark at the first step. */
  end = 0;
  share = 0;
  isBusy = false;
  /** Why its latest step failed. */
  failure = "";

  /**
   * @param {number} partition
   * @param {boolean} isLikely
   */
  constructor(partition, isLikely) {
    this.partition = partition;
    this.isLikely = isLikely;
  }

  /** @param {Matches} step */
  advance({ next, time, start, end }) {
    if (this.next === undefined) this.end = end;
    this.next = next;
    this.time = time ?? this.time;
    this.share = next === null ? 1 : Math.max(0, (this.end - next) / (this.end - start));
  }
}

export class Searcher {
  /** @type {Match[]} The newest first. */
  matches = [];
  /** @type {Set<string>} */
  omissions = new Set();
  bytes = 0;
  /** It covers the records that the topic had then. */
  began = Date.now();
  /** How many matches are shown. */
  wanted = PAGE;
  isRunning = false;
  #willDraw = false;

  /**
   * @param {string} topic
   * @param {import("../route.js").Query} filter
   * @param {SearchPlan} plan
   */
  constructor(topic, filter, { topic_id, partitions, likely }) {
    this.topic = topic;
    this.filter = filter;
    this.topicId = topic_id;
    this.fronts = Array.from({ length: partitions }, (_, n) => new Front(n, likely.includes(n)));
  }

  /** The partitions of which something is left. */
  get unfinished() {
    return this.fronts.filter(({ next }) => next !== null);
  }

  /** Whether every record has been looked at. */
  get isComplete() {
    return this.unfinished.length === 0 && this.omissions.size === 0;
  }

  get share() {
    return this.fronts.reduce((sum, { share }) => sum + share, 0) / this.fronts.length;
  }

  /**
   * Whether the topic is known to have records that the search does not cover.
   * @param {number} count The topic's partitions.
   * @param {Partition[]} some
   */
  isOvertaken(count, some) {
    const hasGrown = (/** @type {Partition} */ { index, ends }) =>
      this.fronts[index].next !== undefined && (ends?.high_watermark ?? 0) > this.fronts[index].end;
    return count > this.fronts.length || some.some(hasGrown);
  }

  /** Also tries again the partitions that failed. */
  resume() {
    if (this.#isPageFull()) this.wanted += PAGE;
    for (const front of this.fronts) front.failure = "";
    this.isRunning = true;
    this.#dispatch();
    refresh();
  }

  stop() {
    this.isRunning = false;
  }

  /** The partitions that may still be searched. */
  #open() {
    return this.unfinished.filter(({ failure }) => !failure);
  }

  /** Whether all that is shown is newer than what is left to search. */
  #isPageFull() {
    const last = this.matches[this.wanted - 1];
    return last && this.#open().every(({ time }) => time <= (last.time ?? Infinity));
  }

  #dispatch() {
    const open = this.#open();
    if (open.length === 0 || this.#isPageFull()) this.isRunning = false;
    const oldest = this.matches[this.wanted - 1]?.time ?? -Infinity;
    const idle = open.filter(({ isBusy, time }) => !isBusy && time > oldest);
    const room = this.isRunning ? AT_ONCE - open.filter(({ isBusy }) => isBusy).length : 0;
    idle.sort((a, b) => Number(b.isLikely) - Number(a.isLikely) || b.time - a.time || 0);
    for (const front of idle.slice(0, Math.max(0, room))) this.#step(front);
  }

  /** @param {Front} front */
  async #step(front) {
    const { partition } = front;
    front.isBusy = true;
    try {
      const query = { ...this.filter, before: front.next, count: STEP };
      const step = /** @type {Matches} */ (
        await get(["topics", this.topic, partition, "search"], query)
      );
      if (step.topic_id !== this.topicId)
        throw new Refusal(409, "the topic was deleted and created again");
      front.advance(step);
      this.bytes += step.bytes;
      step.omissions.forEach((reason) =>
        this.omissions.add(`in partition ${partition}, ${reason}`),
      );
      this.matches.push(...step.records.map((record) => ({ ...record, partition })));
      this.matches.sort((a, b) => (b.time ?? -1) - (a.time ?? -1) || b.offset - a.offset);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      front.failure = error.message;
      // Every other partition would fail too.
      if (error.status < 500) this.stop();
    }
    front.isBusy = false;
    this.#dispatch();
    if (this.#willDraw) return;
    this.#willDraw = true;
    setTimeout(() => {
      this.#willDraw = false;
      refresh();
    }, DRAW_MS);
  }
}
