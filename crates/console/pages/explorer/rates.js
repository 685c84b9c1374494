// A topic's rates, from the nodes' counters as the page saw them now and a moment ago.

import { el } from "../dom.js";
import { count, size } from "../format.js";
import { notice, stat } from "../widgets.js";

/** A rate is taken over at least so long. */
const WINDOW_MS = 1500;
/** After a longer pause, the page measures afresh. */
const LONGEST_MS = 30_000;

/** @type {{id: string, at: number, traffic: TopicDetail["traffic"]}[]} The oldest first. */
let samples = [];

/**
 * @param {TopicDetail} detail
 * @param {number} at When it was received.
 */
export function rates({ topic: { id }, traffic }, at) {
  samples = samples.filter((sample) => sample.id === id && at - sample.at < LONGEST_MS);
  const earlier = samples.findLast((sample) => at - sample.at >= WINDOW_MS);
  samples = [...samples.filter((sample) => sample.at >= (earlier?.at ?? 0)), { id, at, traffic }];
  /** @param {keyof Traffic} name @param {(rate: number) => string} show */
  const rate = (name, show) => {
    if (!earlier) return el("span.quiet", {}, "measuring");
    // A node that has restarted counts from 0 again.
    const grown = Object.entries(traffic).map(([node, now]) =>
      Math.max(0, (now?.[name] ?? 0) - (earlier.traffic[node]?.[name] ?? Infinity)),
    );
    return `${show((1000 * grown.reduce((sum, one) => sum + one, 0)) / (at - earlier.at))}/s`;
  };
  const silent = Object.keys(traffic).filter((node) => !traffic[node]);
  return {
    stats: [
      stat("Produced", rate("produced_bytes", size)),
      stat(
        "Records",
        rate("produced_records", (records) => count(Number(records.toPrecision(3)))),
      ),
      stat("Fetched", rate("fetched_bytes", size)),
    ],
    notices: silent.map((node) =>
      notice(`node ${node} does not answer, so the rates leave it out`),
    ),
  };
}
