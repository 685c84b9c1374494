// A partition's records, a page at a time or as they come.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { time } from "../format.js";
import { href, varied } from "../route.js";
import { badge, card, empty, field, form, notice, OFFSET, pager, table, tabs } from "../widgets.js";
import { FORMATS, payload } from "./payload.js";

/** As many as the broker puts in a page. */
const PAGE = 50;

/**
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function recordsView({ path, query, partition: { ends } }) {
  const [isLive, start] = [query.has("tail"), ends?.start ?? 0];
  const from = isLive ? null : (query.get("from") ?? start);
  const page = await optional(
    /** @type {Promise<RecordPage>} */ (get([...path, "records"], { from })),
  );
  if (page instanceof Refusal) return card("", empty(notice(page.message)));
  const first = page.records[0]?.offset ?? page.next;
  const controls = form(
    ({ from }) => location.assign(varied({ from, tail: null })),
    field("From offset", { name: "from", ...OFFSET, value: query.get("from") ?? "" }),
    el("button", {}, "Go"),
    isLive
      ? el("a.button.live", { href: varied({ tail: null, from: first }) }, "Stop the live tail")
      : el("a.button", { href: varied({ tail: 1, from: null }) }, "Live tail"),
    formatChoice(query),
  );
  const records = isLive ? page.records.toReversed() : page.records;
  const trace = (/** @type {number} */ offset) => href([...path, "trace"], { offset });
  return card(
    "",
    controls,
    records.length
      ? recordTable(records, query, trace)
      : empty(isLive ? "Waiting for records…" : "There is no record from here on."),
    page.omission && notice(page.omission),
    !isLive &&
      pager("", [
        ["First", Number(from) > start && varied({ from: null })],
        [
          "Previous",
          Number(from) > start &&
            varied({ from: Math.max(start, Math.min(first, Number(from)) - PAGE) }),
        ],
        ["Next", page.more && varied({ from: page.next })],
      ]),
  );
}

/** @param {URLSearchParams} query */
export function formatChoice(query) {
  const chosen = query.get("as") ?? "text";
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
  const format = query.get("as") ?? "text";
  const rows = records.map(
    ({ offset, time: when, key, value, headers, header_count, transaction }) => {
      const isMarker = transaction === "commit" || transaction === "abort";
      const named = headers.map(([name, content]) =>
        el(
          "div.header",
          {},
          payload(name, "text"),
          ": ",
          content ? payload(content, format) : "null",
        ),
      );
      const cells = [
        el(
          "td.number",
          {},
          trace ? el("a", { href: trace(offset), title: "Trace its lookup" }, offset) : offset,
        ),
        el("td.quiet", {}, time(when, true)),
        el("td.key", {}, key && !isMarker ? payload(key, format) : el("span.quiet", {}, "–")),
        el(
          "td.prose",
          {},
          transaction &&
            badge(isMarker ? "plain" : "warn", isMarker ? `${transaction} marker` : transaction),
          !isMarker && (value ? payload(value, format) : badge("plain", "tombstone")),
          named,
          header_count > headers.length &&
            el("div.header", {}, `and ${header_count - headers.length} more headers`),
        ),
      ];
      return el("tr", { "data-key": offset }, cells);
    },
  );
  return el(
    "div.records",
    {},
    table("Records", ["#Offset", "Time (UTC)", "Key", "~Value and headers"], rows),
  );
}
