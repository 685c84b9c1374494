// A partition's records, a page at a time or as they come.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { time } from "../format.js";
import { href, varied } from "../route.js";
import { badge, card, empty, field, form, notice, pager, table, tabs } from "../widgets.js";
import { formatIn, FORMATS, payload } from "./payload.js";
import { offsetOrTime, timeOfPlace } from "./places.js";

/**
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function recordsView({ path, query, partition: { ends } }) {
  const isLive = query.has("tail");
  const [from, before, when] = ["from", "before", "time"].map((name) => query.get(name) || null);
  const isFirst = !isLive && !query.has("last") && (from ?? before ?? when) === null;
  const ask = async () =>
    get(
      [...path, "records"],
      isLive ? {} : { from: isFirst ? 0 : from, before, time: timeOfPlace(when) },
    );
  const page = await optional(/** @type {Promise<RecordPage>} */ (ask()));
  /** @param {import("../route.js").Query} place */
  const at = (place) => href([...path, "records"], { ...place, as: query.get("as") });
  const controls = form(
    ({ target }) => {
      const { offset, time } = offsetOrTime(target, ends);
      location.assign(at({ from: offset, time }));
    },
    field("From offset or time", {
      name: "target",
      size: 24,
      value: from ?? when ?? "",
      placeholder: "1200, or 2027-01-31 8:00",
    }),
    el("button", {}, "Go"),
    isLive
      ? el(
          "a.button.live",
          { href: at({ before: page instanceof Refusal ? null : page.next }) },
          "Stop the live tail",
        )
      : el("a.button", { href: at({ tail: 1 }) }, "Live tail"),
    formatChoice(query),
  );
  if (page instanceof Refusal) return card("", controls, empty(notice(page.message)));
  const records = isLive ? page.records.toReversed() : page.records;
  const trace = (/** @type {number} */ offset) => href([...path, "trace"], { offset });
  const first = page.records[0]?.offset ?? page.next;
  const isGone = from !== null && first > Number(from) && (records.length > 0 || !page.omission);
  const cause = Number(from) < (ends?.start ?? 0) ? "it was deleted" : "compaction removed it";
  return card(
    "",
    controls,
    isGone && notice(`there is no record at offset ${from}, because ${cause}`),
    records.length
      ? recordTable(records, query, trace)
      : empty(isLive ? "Waiting for records…" : "There is no record here."),
    page.omission && notice(page.omission),
    !isLive &&
      pager("", [
        ["First", page.earlier !== null && at({})],
        ["Previous", page.earlier !== null && at({ before: page.earlier })],
        ["Next", page.more && at({ from: page.next })],
        ["Last", page.more && at({ last: 1 })],
      ]),
  );
}

/** @param {URLSearchParams} query */
export function formatChoice(query) {
  const chosen = formatIn(query);
  const links = Object.entries(FORMATS).map(
    ([format, name]) =>
      /** @type {[string, string, boolean]} */ ([name, varied({ as: format }), format === chosen]),
  );
  return tabs("Show records as", links, "choice");
}

/**
 * @param {LogRecord[]} records
 * @param {URLSearchParams} query
 * @param {(offset: number) => string} [trace] The address at which an offset is traced.
 */
export function recordTable(records, query, trace) {
  const rows = records.map((record) => {
    const { offset } = record;
    const link = trace && el("a", { href: trace(offset), title: "Trace its lookup" }, offset);
    const cells = [el("td.number", {}, link ?? offset), recordCells(record, query)];
    return el("tr", { "data-key": offset }, cells);
  });
  return el("div.records", {}, table("Records", ["#Offset", ...RECORD_COLUMNS], rows));
}

export const RECORD_COLUMNS = ["Time (UTC)", "Key", "~Value and headers"];

/**
 * @param {LogRecord} record
 * @param {URLSearchParams} query
 */
export function recordCells({ time: when, key, value, headers, header_count, transaction }, query) {
  const format = formatIn(query);
  const isMarker = transaction === "commit" || transaction === "abort";
  const named = headers.map(([name, content]) =>
    el(
      "div.header",
      {},
      payload(name, "text"),
      ": ",
      content ? payload(content, format) : badge("plain", "no value"),
    ),
  );
  return [
    el("td.quiet", {}, time(when, true)),
    el("td.key", {}, !isMarker && (key ? payload(key, format) : badge("plain", "no key"))),
    el(
      "td.prose",
      {},
      transaction &&
        (isMarker
          ? badge("plain", `${transaction} marker`)
          : badge("warn", transaction === "aborted" ? transaction : "in an open transaction")),
      !isMarker && (value ? payload(value, format) : badge("plain", "tombstone")),
      named,
      header_count > headers.length &&
        el("div.header", {}, `and ${header_count - headers.length} more headers`),
    ),
  ];
}
