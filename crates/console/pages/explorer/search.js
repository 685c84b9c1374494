// The search box of a topic's page, and what it finds.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { count, counted, size, time } from "../format.js";
import { currentRoute, href, refresh, varied } from "../route.js";
import { badge, card, empty, field, form, meter, notice, table } from "../widgets.js";
import { formatIn, payload } from "./payload.js";
import { timeIn } from "./places.js";
import { formatChoice, RECORD_COLUMNS, recordCells } from "./records.js";
import { Searcher } from "./searcher.js";

/** The label and the hint of each field. */
const FIELDS = {
  key: ["Key", "exactly"],
  text: ["Value contains", "plain text"],
  header: ["Header", "name or name=value"],
  since: ["From (UTC)", "2027-01-31 8:00"],
  until: ["Before (UTC)", "2027-01-31 9:30"],
};
export const SEARCH_NAMES = [...Object.keys(FIELDS), "as"];
/** The most characters in a field. */
const LONGEST = 1000;
/** So many of the partitions that failed are named. */
const NAMED = 5;

/** @type {{name: string, searcher: Promise<Searcher | Refusal>} | undefined} */
let current;

/**
 * @param {TopicDetail} detail
 * @param {URLSearchParams} query
 */
export async function searchCard({ topic, partitions }, query) {
  const inputs = Object.entries(FIELDS).map(([name, [label, placeholder]]) =>
    field(label, { name, placeholder, size: 19, value: query.get(name) ?? "" }),
  );
  /** @param {Record<string, string>} values */
  const submit = (values) => {
    forget();
    location.assign(varied(values));
    refresh();
  };
  const searcher = await searcherFor(topic, query);
  return card(
    "Search",
    form(submit, inputs, el("button.primary", {}, "Search")),
    searcher instanceof Searcher &&
      searcher.isOvertaken(topic.partitions, partitions.items) &&
      notice(
        "the topic has changed since this search began, so search again to see the newest records",
      ),
    searcher instanceof Refusal ? notice(searcher.message) : searcher && results(searcher, query),
  );
}

function forget() {
  current?.searcher.then((old) => old instanceof Searcher && old.stop());
  current = undefined;
}

/**
 * The search that the address asks for. It goes on from where it was if that is the same.
 * @param {Topic} topic
 * @param {URLSearchParams} query
 */
function searcherFor(topic, query) {
  const values = Object.keys(FIELDS).map((name) => query.get(name) ?? "");
  const name = JSON.stringify([topic.id, values]);
  if (current?.name !== name) forget();
  if (!current && values.some(Boolean)) {
    const searcher = optional(begin(topic.name, query));
    current = { name, searcher };
    // The next drawing tries again.
    searcher.catch(() => (current = undefined));
  }
  return current?.searcher;
}

/**
 * @param {string} topic
 * @param {URLSearchParams} query
 */
async function begin(topic, query) {
  for (const [name, [label]] of Object.entries(FIELDS)) {
    if ((query.get(name) ?? "").length > LONGEST)
      throw new Refusal(400, `the field “${label}” takes at most ${count(LONGEST)} characters`);
    if (query.get(name)?.includes("\ufffd"))
      throw new Refusal(400, `the field “${label}” has bytes that are not UTF-8 text`);
  }
  const [key, text, header] = ["key", "text", "header"].map((name) => query.get(name) || null);
  const [since, until] = ["since", "until"].map((name) => timeIn(query.get(name)));
  if ((since ?? -Infinity) >= (until ?? Infinity))
    throw new Refusal(400, "the time in “From” must be earlier than the time in “Before”");
  const plan = /** @type {SearchPlan} */ (await get(["topics", topic, "search"], { key }));
  const searcher = new Searcher(topic, { key, text, header, since, until }, plan);
  searcher.resume();
  return searcher;
}

/**
 * @param {Searcher} searcher
 * @param {URLSearchParams} query
 */
function results(searcher, query) {
  const { topic, filter, matches, wanted, omissions, unfinished } = searcher;
  const rows = matches.slice(0, wanted).map((match) => {
    const { partition, offset } = match;
    const path = ["topics", topic, partition];
    const place = [
      el("a", { href: href([...path, "records"], { from: offset }) }, `${partition} / ${offset}`),
      el("div", {}, el("a", { href: href([...path, "trace"], { offset }) }, "on disk")),
    ];
    const cells = [el("td", {}, place), recordCells(match, query)];
    return el("tr", { "data-key": `${partition}/${offset}` }, cells);
  });
  const failed = unfinished.filter(({ failure }) => failure);
  const isByKey = Object.entries(filter).every(([name, is]) => (is !== null) === (name === "key"));
  const range = (filter.since ?? filter.until) === null ? "" : " in that range of times";
  const hint = /^[^=]*: /.test(String(filter.header))
    ? " Give a header's value as name=value."
    : "";
  const none = searcher.isComplete
    ? `Not found. Every record${range} was searched.${hint}`
    : "Nothing has been found so far, but not every record was searched.";
  return [
    progress(searcher, query),
    el(
      "div.cautions",
      {},
      failed
        .slice(0, NAMED)
        .map(({ partition, failure }) =>
          notice(`partition ${partition} was not searched to its start: ${failure}`),
        ),
      failed.length > NAMED && notice(`the same goes for ${failed.length - NAMED} more`),
      [...omissions]
        .slice(0, NAMED)
        .map((reason) => notice(`some records were not searched: ${reason}`)),
    ),
    isByKey && currentValues(searcher, query),
    rows.length
      ? el("div.records", {}, table("Matches", ["Partition / offset", ...RECORD_COLUMNS], rows))
      : empty(none),
  ];
}

/**
 * @param {Searcher} searcher
 * @param {URLSearchParams} query
 */
function progress(searcher, query) {
  const { isRunning, matches, wanted, unfinished, share, bytes, fronts } = searcher;
  const isOver = unfinished.length === 0;
  const found = counted(matches.length, "match", "matches");
  const covered = isOver
    ? `Searched ${counted(fronts.length, "partition")} and ${size(bytes)}`
    : `${isRunning ? "Searching" : "Paused at"} ${Math.floor(100 * share)}% of ${counted(fronts.length, "partition")}`;
  const shown = matches.length > wanted ? `, of which ${wanted} are shown` : "";
  const onclick = () => (isRunning ? (searcher.stop(), refresh()) : searcher.resume());
  return el(
    "div.controls.progress",
    {},
    el(
      "span",
      { role: "status" },
      `${covered}, as of ${time(searcher.began)}: ${found}${shown}.`,
      !isOver && meter(share),
    ),
    (!isOver || matches.length > wanted) &&
      el("button", { onclick }, isRunning ? "Stop" : isOver ? "Show more" : "Resume"),
    formatChoice(query),
  );
}

/**
 * In each partition, the key's value is that of its last committed record. Partitions have no order.
 * @param {Searcher} searcher
 * @param {URLSearchParams} query
 */
function currentValues({ matches, unfinished, omissions }, query) {
  const committed = matches.filter(({ transaction }) => transaction === null);
  const latest = [...Map.groupBy(committed, ({ partition }) => partition).values()].map((own) =>
    own.reduce((a, b) => (a.offset > b.offset ? a : b)),
  );
  const found = new Set(latest.map(({ partition }) => partition));
  const open = unfinished.filter(({ partition }) => !found.has(partition)).length;
  const values = latest.map(({ partition, offset, time: when, value }) =>
    el(
      "div.current",
      {},
      el(
        "h3",
        {},
        "Current value ",
        el("span.quiet", {}, `in partition ${partition}, at offset ${offset}, from ${time(when)}`),
      ),
      value
        ? payload(value, formatIn(query))
        : el("p", {}, badge("plain", "tombstone"), " The key is deleted."),
    ),
  );
  return el(
    "div.cautions",
    {},
    values,
    latest.length === 0 &&
      matches.length > 0 &&
      notice("no committed record of the key has been found, so there is no current value to show"),
    latest.length > 1 &&
      notice(
        "the key is in several partitions, as happens when partitions are added or clients hash keys differently",
      ),
    latest.length > 0 &&
      open + omissions.size > 0 &&
      notice("the key may have another value in what has not been searched"),
  );
}

// A search that is out of sight waits, and the visitor can resume it after coming back.
addEventListener("hashchange", () => {
  const [section, name, below] = currentRoute().path;
  if (section !== "topics" || !name || below)
    current?.searcher.then((old) => old instanceof Searcher && old.stop());
});
