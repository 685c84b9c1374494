// A partition as its strip of segments, with everyone's place in it.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { count, offsets, percent, size, time } from "../format.js";
import { href, varied } from "../route.js";
import { badge, card, empty, meter, notice, pager, reason, table } from "../widgets.js";
import { spansView } from "./bucket.js";

/**
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function stripView(place) {
  const { path, query, partition } = place;
  const [spans, strip, groups] = await Promise.all([
    spansView(place),
    optional(
      /** @type {Promise<Strip>} */ (get([...path, "segments"], { from: query.get("from") })),
    ),
    optional(
      /** @type {Promise<GroupPage>} */ (get([...path, "groups"], { from: query.get("groups") })),
    ),
  ]);
  const readers = groups instanceof Refusal ? [] : groups.groups;
  if (strip instanceof Refusal)
    return card("", unsegmented(partition, readers), notice(strip.message));
  if (!partition.ends || strip.total === 0)
    return card("", empty("This partition has had no record yet, so it has no files."));
  const { segments, skipped, total, earlier, later } = strip;
  const largest = Math.max(1, ...segments.map(({ bytes }) => bytes));
  const blocks = segments.map((segment) => block(place, segment, largest));
  const { tier } = partition;
  // One block stands for all that only the bucket has.
  const remote =
    tier && skipped === 0 && tier.start < segments[0].base
      ? [{ base: tier.start, end: segments[0].base, active: false }]
      : [];
  blocks.unshift(...remote.map((span) => remoteBlock(place, span)));
  const drawing = el(
    "div.lanes",
    { class: segments.length > 12 ? "dense" : null },
    el("div.lane", {}, el("span.quiet", {}, "Segments"), el("div.strip", {}, blocks), el("span")),
    lanes(partition, partition.ends, readers).map((mark) => lane(mark, [...remote, ...segments])),
  );
  const isPartial = groups instanceof Refusal || groups.partial;
  const next = groups instanceof Refusal ? null : groups.next;
  return [
    card(
      "",
      drawing,
      legend(segments, remote.length > 0),
      isPartial && notice("a coordinator did not answer, so groups may be missing"),
      pager(
        `Segments ${count(skipped + 1)}–${count(skipped + segments.length)} of ${count(total)}`,
        [
          ["Oldest", earlier !== null && varied({ from: 0 })],
          ["Older", earlier !== null && varied({ from: earlier })],
          ["Newer", later !== null && varied({ from: later })],
          ["Newest", later !== null && varied({ from: null })],
        ],
      ),
      pager("Groups", [
        ["First", query.has("groups") && varied({ groups: null })],
        ["More", next !== null && varied({ groups: next })],
      ]),
    ),
    card("What keeps each segment", segmentTable(place, segments)),
    spans,
  ];
}

/**
 * The ends and the groups, for one who may not see the segments.
 * @param {Partition} partition
 * @param {Group[]} readers
 */
function unsegmented(partition, readers) {
  const { ends } = partition;
  if (!ends) return null;
  const whole = [{ base: ends.start, end: ends.end, active: true }];
  return el(
    "div.lanes",
    {},
    lanes(partition, ends, readers).map((mark) => lane(mark, whole)),
  );
}

/**
 * @param {Place} place
 * @param {Segment} segment
 * @param {number} largest
 */
function block({ path }, segment, largest) {
  const { base, end, bytes, bands, cached } = segment;
  const shades = (bands.length ? bands : [1]).map((share) => el("i", { "--kept": share }));
  const title = `Segment ${base}: offsets ${offsets(base, end - 1)}, ${size(bytes)}`;
  // The table has the same links, so the keyboard need not pass through both.
  return el(
    `a.block.${kindOf(segment)}`,
    {
      href: href([...path, "segments", base]),
      title,
      "aria-label": title,
      tabindex: -1,
      "data-key": base,
    },
    el("span.well", {}, el("span.fill", { "--share": bytes / largest }, shades)),
    el("span.cache", { "--share": cached ?? 0 }),
    el("span.base", {}, base),
  );
}

/**
 * @param {Place} place
 * @param {Span} span
 */
function remoteBlock({ path }, { base, end }) {
  const title = `Only in the bucket: offsets ${offsets(base, end - 1)}`;
  return el(
    "a.block.remote",
    { href: href([...path, "records"], { from: base }), title, "aria-label": title },
    el("span.well", {}, el("span.fill", { "--share": 1 }, el("i", { "--kept": 1 }))),
    el("span.cache", { "--share": 0 }),
    el("span.base", {}, base),
  );
}

/** @param {Segment} segment */
function kindOf({ damaged, due, active }) {
  return damaged ? "damaged" : due ? "due" : active ? "active" : "closed";
}

/** @typedef {{kind: string, label: Child, offset: number | null, remark?: string, hint?: string}} Mark */
/** @typedef {Pick<Segment, "base" | "end" | "active">} Span */

/**
 * @param {Partition} partition
 * @param {Ends} ends
 * @param {Group[]} groups
 * @returns {Mark[]}
 */
function lanes({ replicas, tier }, ends, groups) {
  const own = /** @type {const} */ ([
    ["Log start", ends.start, "The first offset that can be read"],
    ["Log end", ends.end, "The offset that the next record gets"],
    ["Durable end", ends.durable, "Everything before it is on this node's disk"],
    [
      "High watermark",
      ends.high_watermark,
      "Everything before it is committed, and consumers may read it",
    ],
    ["Last stable", ends.last_stable, "The LSO: no transaction before this offset is still open"],
  ]);
  const tiers = /** @type {const} */ ([
    ["Local start", tier?.local_start, "The first offset that is on this node's disk"],
    ["Uploaded", tier?.uploaded, "Everything before it is in the bucket"],
  ]);
  return [
    ...[...own, ...(tier ? tiers : [])].map(([label, offset = null, hint]) => ({
      kind: "end",
      label,
      offset,
      hint,
    })),
    ...(replicas.length > 1 ? replicas : []).map(({ node, in_sync, end }) => ({
      kind: in_sync ? "replica" : "behind",
      label: `Replica ${node}`,
      offset: end,
      remark: in_sync ? "in sync" : "out of sync",
    })),
    ...groups.map(({ id, offset, lag }) => ({
      kind: "reader",
      label: el("a", { href: href(["groups"], { id }), title: id }, id),
      offset,
      remark: (offset ?? 0) > ends.end && lag === 0 ? "past the end" : `lag ${count(lag)}`,
    })),
  ];
}

/**
 * @param {Mark} mark
 * @param {Span[]} segments
 */
function lane({ kind, label, offset, remark, hint }, segments) {
  const share = offset === null ? null : shareOf(offset, segments);
  const outside = share !== null && (share < 0 || share > 1);
  const dot =
    share !== null &&
    el("i", { "--share": Math.max(0, Math.min(1, share)), class: outside ? "outside" : null });
  return el(
    `div.lane.${kind}`,
    { title: hint },
    el("span.name", {}, label),
    el("span.track", {}, dot),
    el("span.value", {}, offset ?? "", remark && el("span.quiet", {}, ` ${remark}`)),
  );
}

/**
 * Where an offset lies in the strip, in which each segment has the same width.
 * @param {number} offset
 * @param {Span[]} segments
 */
function shareOf(offset, segments) {
  const place = segments.findLastIndex(({ base }) => base <= offset);
  if (place < 0) return -1;
  const { base, end, active } = segments[place];
  const inside = end > base ? (offset - base) / (end - base) : 0;
  return (place + (active ? Math.min(1, inside) : inside)) / segments.length;
}

/**
 * @param {Segment[]} segments
 * @param {boolean} hasRemote
 */
function legend(segments, hasRemote) {
  const kinds = new Set(segments.map(kindOf));
  const keys = [
    hasRemote && ["remote", "Only in the bucket"],
    kinds.has("closed") && ["closed", "Closed; the height is its size"],
    kinds.has("active") && ["active", "Active"],
    kinds.has("due") && ["due", "Due for deletion"],
    kinds.has("damaged") && ["damaged", "Damaged"],
    segments.some(({ bands }) => bands.some((share) => share < 1)) && [
      "gap",
      "Gaps that compaction left",
    ],
    segments.some(({ cached }) => cached !== null) && ["cached", "Share in the page cache"],
  ];
  return el(
    "ul.legend",
    {},
    keys.map((key) => key && el("li", {}, el(`i.key.${key[0]}`), key[1])),
  );
}

/**
 * @param {Place} place
 * @param {Segment[]} segments
 */
function segmentTable({ path }, segments) {
  const rows = segments.map((segment) => [
    [
      el("a", { href: href([...path, "segments", segment.base]) }, segment.base),
      segment.damaged && badge("bad", "damaged"),
    ],
    [offsets(segment.base, segment.end - 1), el("div.quiet", {}, remaining(segment))],
    size(segment.bytes),
    timeRange(segment),
    segment.cached === null ? "–" : [percent(segment.cached), meter(segment.cached)],
    reason(segment.why),
  ]);
  return table(
    "Segments",
    ["Segment", "Offsets", "#Size", "Times (UTC)", "#In page cache", "~Why it is retained"],
    rows,
  );
}

/** @param {Segment} segment */
export function remaining({ base, end, bands, estimated }) {
  const share = bands.reduce((sum, part) => sum + part, 0) / bands.length;
  if (!(share < 1)) return "";
  return `${estimated ? "about " : ""}${percent(1 - share)} compacted away, of ${count(end - base)}`;
}

/** @param {Segment} segment */
export function timeRange({ first_time, is_first_time_sampled, last_time }) {
  const [first, last] = [time(first_time), time(last_time)];
  const isOneDay = first.slice(0, 10) === last.slice(0, 10);
  const range = first === last ? first : `${first} – ${isOneDay ? last.slice(11) : last}`;
  const title = "The earliest time among the segment's first records. Later records may be older.";
  return [is_first_time_sampled && [el("abbr", { title }, "about"), " "], range];
}
