// Inside one segment: its batches, the index entries that point at them, and their records.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { count, fileName, offsets, percent, size, time } from "../format.js";
import { href, varied } from "../route.js";
import {
  badge,
  card,
  empty,
  field,
  form,
  notice,
  OFFSET,
  pager,
  reason,
  stat,
  table,
} from "../widgets.js";
import { formatChoice, recordTable } from "./records.js";
import { remaining, timeRange } from "./strip.js";

const COLUMNS = [
  "Index entry",
  "#Position",
  "Offsets",
  "#Records",
  "#Size",
  "Codec",
  "#Ratio",
  "Latest time (UTC)",
  "~Notes",
];
/** So many of a batch's records are shown under it. */
const SHOWN = 10;

/**
 * @param {Place} place
 * @param {string} base
 * @returns {Promise<Child>}
 */
export async function segmentView(place, base) {
  const { path, query } = place;
  const strip = /** @type {Strip} */ (await get([...path, "segments"], { from: base, count: 1 }));
  const segment = strip.segments.find((found) => found.base === Number(base));
  if (!segment) {
    return card(
      "",
      empty(`There is no segment ${base}. Retention or compaction may have deleted it.`),
    );
  }
  /** @param {number} offset */
  const within = (offset) => Math.max(segment.base, Math.min(segment.end - 1, offset));
  const asked = Number(query.get("from") || segment.base);
  const from = within(asked);
  const before = query.get("before") && within(Number(query.get("before")) - 1) + 1;
  const page = await optional(
    /** @type {Promise<BatchPage>} */ (get([...path, "batches"], { from, before })),
  );
  return [
    card(
      fileName(segment.base),
      el(
        "dl.stats.small",
        {},
        stat("Offsets", offsets(segment.base, segment.end - 1), remaining(segment)),
        stat("Size", size(segment.bytes)),
        stat("Index entries", count(segment.index_entries), size(8 * segment.index_entries)),
        stat("In page cache", segment.cached === null ? "–" : percent(segment.cached)),
        stat("Times (UTC)", timeRange(segment)),
      ),
      el("p.quiet", {}, reason(segment.why)),
    ),
    card(
      "Batches",
      from !== asked &&
        notice(`this segment has no offset ${asked}, so the page begins at ${from}`),
      page instanceof Refusal ? empty(notice(page.message)) : await batches(place, segment, page),
    ),
  ];
}

/**
 * @param {Place} place
 * @param {Segment} segment
 * @param {BatchPage} page
 */
async function batches(place, segment, { batches, next, damage }) {
  const opened = batches.find(
    ({ base_offset }) => String(base_offset) === place.query.get("batch"),
  );
  const inside = opened && (await contents(place, opened));
  const rows = batches.flatMap((batch) => [
    row(batch, batch === opened),
    ...(batch === opened && inside ? [inside] : []),
  ]);
  const bars = batches.map(({ position, bytes, indexed }) =>
    el("i", {
      "--from": position / segment.bytes,
      "--share": bytes / segment.bytes,
      class: indexed === null ? null : "indexed",
    }),
  );
  const hasEarlier = (batches[0]?.position ?? segment.bytes) > 0;
  const first = batches[0]?.base_offset ?? segment.end;
  /** @param {import("../route.js").Query} place */
  const at = (place) => varied({ from: null, before: null, batch: null, ...place });
  const goTo = form(
    ({ from }) => location.assign(at({ from })),
    field("From offset", { name: "from", ...OFFSET, value: place.query.get("from") ?? "" }),
    el("button", {}, "Go"),
    formatChoice(place.query),
  );
  return [
    goTo,
    el("div.file", { role: "img", "aria-label": "Where these batches lie in the file" }, bars),
    el("div.axis", {}, el("span", {}, "byte 0"), el("span", {}, count(segment.bytes))),
    rows.length ? table("Batches", COLUMNS, rows) : empty("There is no batch from here on."),
    damage && notice(damage),
    pager("", [
      ["First", hasEarlier && at({})],
      ["Previous", hasEarlier && at({ before: first })],
      ["Next", next !== null && at({ from: next })],
      ["Last", next !== null && at({ before: segment.end })],
    ]),
  ];
}

/**
 * @param {Batch} batch
 * @param {boolean} isOpen
 */
function row(batch, isOpen) {
  const to = varied({ batch: isOpen ? null : batch.base_offset });
  const notes = [
    batch.fault && badge("bad", batch.fault),
    batch.control ? badge("plain", "marker") : batch.transactional && badge("plain", "transaction"),
    batch.magic < 2 && badge("plain", `format v${batch.magic}`),
    batch.time_indexed !== null &&
      el("span.badge.plain", { title: time(batch.time_indexed, true) }, "in time index"),
    batch.producer !== null && el("span.quiet", {}, ` producer\u00a0${batch.producer}`),
  ];
  return [
    batch.indexed !== null && el("span.entry", {}, `${batch.indexed} → ${batch.position}`),
    batch.position,
    el(
      "a.opener",
      { href: to, "aria-expanded": String(isOpen) },
      offsets(batch.base_offset, batch.last_offset),
    ),
    count(batch.records),
    size(batch.bytes),
    batch.codec,
    batch.expanded === null || batch.codec === "none"
      ? "–"
      : `${(batch.expanded / batch.bytes).toFixed(1)}×`,
    time(batch.time, true),
    notes,
  ];
}

/**
 * @param {Place} place
 * @param {Batch} batch
 */
async function contents({ path, query }, batch) {
  const from = batch.base_offset;
  const page = /** @type {RecordPage} */ (await get([...path, "records"], { from, count: SHOWN }));
  const records = page.records.filter(({ offset }) => offset <= batch.last_offset);
  const all = el(
    "a",
    { href: href([...path, "records"], { from, as: query.get("as") }) },
    "All records from here on",
  );
  const content = [
    records.length > 0 && recordTable(records, query),
    page.omission
      ? notice(page.omission)
      : records.length === 0 &&
        el(
          "p.quiet",
          {},
          "None of its records is between the log start offset and the high watermark.",
        ),
    el("p", {}, all),
  ];
  return el("tr.inside", { "data-key": from }, el("td", { colspan: COLUMNS.length }, content));
}
