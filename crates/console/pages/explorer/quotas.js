// Client quotas, and the throttles of nodes.

import { el } from "../dom.js";
import { count, size } from "../format.js";
import { card, table } from "../widgets.js";

/** @type {[string, string, (value: number) => string][]} */
const COLUMNS = [
  ["#Produce", "producer_byte_rate", (bytes) => `${size(bytes)}/s`],
  ["#Fetch", "consumer_byte_rate", (bytes) => `${size(bytes)}/s`],
  ["#Request time", "request_percentage", (percent) => `${percent}%`],
  ["#Mutations", "controller_mutation_rate", (partitions) => `${partitions}/s`],
  ["#Connections", "connection_creation_rate", (connections) => `${connections}/s`],
];

/** @param {Overview} all */
export function quotasCard({ quotas, quota_count }) {
  const rows = quotas.map(([entity, rates]) => [
    entity,
    ...COLUMNS.map(([, name, show]) => (rates[name] ? show(Number(rates[name])) : "")),
  ]);
  return card(
    "Quotas on each node",
    table("Quotas", ["~For", ...COLUMNS.map(([title]) => title)], rows),
    quota_count > rows.length && el("p.quiet", {}, `And ${count(quota_count - rows.length)} more.`),
  );
}

/** @param {[number | null, number | null]} rates */
export function throttleNotes([sends, receives]) {
  return [
    sends !== null && el("div.quiet", {}, `sends copies at ${size(sends)}/s`),
    receives !== null && el("div.quiet", {}, `receives copies at ${size(receives)}/s`),
  ];
}
