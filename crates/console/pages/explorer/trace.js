// Drawing the steps of a lookup.

import { el } from "../dom.js";
import { count, counted, fileName, offsets, size, time } from "../format.js";

/**
 * One comparison. `from` is a share of the bar, and `isEarly` says that the target lies
 * there or later.
 * @typedef {{label: string, verdict: string, from: number, isEarly: boolean}} Probe
 */

/**
 * @param {Trace} trace
 * @param {(base: number, batch: number) => string} [link] The address of a batch.
 * @returns {Child}
 */
export function offsetSteps(trace, link) {
  const { offset, segments, segment_count, search, record, sent, remembered } = trace;
  const compare = (/** @type {number} */ other) => ({
    isEarly: other <= offset,
    verdict: other <= offset ? `≤ ${offset}` : `> ${offset}`,
  });
  const first = step(
    "Find the segment",
    `Each segment is named after its first offset, so a binary search over ${counted(segment_count, "name")} needs no file.`,
    narrowing(
      segments.map(({ base, place }) => ({
        label: `segment ${base}`,
        from: place / segment_count,
        ...compare(base),
      })),
    ),
    search
      ? ["It is in ", el("code", {}, fileName(search.segment)), "."]
      : "No record has that offset or a later one, so a fetch would wait for one.",
  );
  if (!search) return first;
  const probes = search.probes.map((probe) => ({
    label: `offset ${probe.offset} → byte ${probe.position}`,
    from: (probe.position ?? 0) / search.segment_bytes,
    ...compare(probe.offset),
  }));
  const found = search.headers[search.headers.length - 1];
  const position = el("b", { "data-position": search.position }, `byte ${search.position}`);
  return [
    first,
    step(
      "Search its index",
      search.entries
        ? `The index is sparse: ${counted(search.entries, "entry", "entries")} for ${size(search.segment_bytes)}. The search finds the last entry at or before the offset.`
        : "The segment is too small to have an index entry.",
      narrowing(probes),
      `The scan begins at byte ${search.scan_start}.`,
    ),
    step(
      "Scan the headers",
      "From there, each batch's header says which offsets it has and where the next begins.",
      scan(search, "offsets"),
      [
        `After ${counted(search.header_count, "header")} and ${size(search.position - search.scan_start)}, the batch is at `,
        link ? el("a", { href: link(search.segment, found.base_offset) }, position) : position,
        ".",
        (record ?? offset) > offset &&
          ` Offset ${offset} itself is gone, because compaction removed it. The next record has offset ${record}.`,
      ],
    ),
    step(
      "Send the bytes",
      remembered
        ? "Here a fetch skips the search, because the log remembers where its latest batches begin."
        : "Whole batches go from the page cache to the socket as they are stored, up to the fetch's limit.",
      sent &&
        row(
          "the file",
          el("i.range", {
            "--from": sent[0] / search.segment_bytes,
            "--share": (sent[1] - sent[0]) / search.segment_bytes,
          }),
          size(search.segment_bytes),
        ),
      sent
        ? `Bytes ${sent[0]} to ${sent[1]} would be sent: ${size(sent[1] - sent[0])}.`
        : "Nothing would be sent yet, because that batch is beyond the high watermark.",
    ),
  ];
}

/**
 * @param {TimeTrace} trace
 * @param {(offset: number) => string} link The address of a record.
 * @returns {Child}
 */
export function timeSteps({ time: target, segments, segment_count, search, found }, link) {
  const asked = segments.map(({ base, place, last_time }) =>
    row(
      `segment ${base}`,
      el("i.range", {
        "--from": place / segment_count,
        "--share": 1 / segment_count,
        class: base === search?.segment ? null : "passed",
      }),
      last_time === null ? "has no time" : `ends ${time(last_time, true)}`,
    ),
  );
  const first = step(
    "Find the segment by time",
    `Producers set the times, in any order. So the search goes through the segments, oldest first, until one reaches ${time(target, true)}.`,
    [
      segments[0]?.place > 0 && row(`${counted(segments[0].place, "segment")} before`, null, ""),
      asked,
    ],
    search
      ? ["It is in ", el("code", {}, fileName(search.segment)), "."]
      : "No record has this time or a later one.",
  );
  if (!search) return first;
  const probes = search.probes.map(({ offset, time: when }) => ({
    label: `${time(when, true)} → ${offset}`,
    from: (offset - search.segment) / (search.segment_end - search.segment),
    isEarly: (when ?? 0) <= target,
    verdict: (when ?? 0) <= target ? "not later" : "later",
  }));
  return [
    first,
    step(
      "Search its time index",
      `Each of its ${counted(search.entries, "entry", "entries")} has the latest time so far, and an offset.`,
      narrowing(probes),
      `The offset index turns that into byte ${search.scan_start}.`,
    ),
    step(
      "Scan for the time",
      "Each header has its batch's latest time. Only the batch that is late enough is opened.",
      scan(search, "time"),
      found
        ? [
            "The record has ",
            el("a", { href: link(found[0]) }, `offset ${found[0]}`),
            ` and the time ${time(found[1], true)}. A consumer now fetches that offset.`,
          ]
        : "The record is beyond the high watermark.",
    ),
  ];
}

/**
 * @param {RemoteTrace} trace
 * @param {(offset: number) => string} [link] The address of a record.
 * @returns {Child}
 */
export function bucketSteps(trace, link) {
  const { times, offset, url, span, span_bytes, blocks, block } = trace;
  const [first, end] = trace.block_bytes;
  const record = link ? el("a", { href: link(offset) }, `offset ${offset}`) : `offset ${offset}`;
  return [
    times &&
      step(
        "Find the time in the bucket",
        `The manifest has each span's latest time, and a span's index has each block's. Only the first block that reaches ${time(times[0], true)} is downloaded.`,
        null,
        ["The record has ", record, ` and the time ${time(times[1], true)}.`],
      ),
    step(
      "Find the span",
      "The offset lies before the local start. The partition's manifest lists the spans that the bucket has.",
      null,
      [`The span of the offsets ${offsets(span[0], span[1] - 1)} is `, el("code", {}, url), "."],
    ),
    step(
      "Download one block",
      `The span's index divides it into ${counted(blocks, "block")}, each with a checksum. The block is checked before any of it is sent.`,
      row(
        "the span",
        el("i.range", { "--from": first / span_bytes, "--share": (end - first) / span_bytes }),
        size(span_bytes),
      ),
      [
        `Bytes ${first} to ${end} have the offsets ${offsets(block[0], block[1] - 1)}, and so `,
        record,
        ".",
      ],
    ),
  ];
}

/**
 * @param {string} title
 * @param {string} reason
 * @param {Child} rows
 * @param {Child} outcome
 */
function step(title, reason, rows, outcome) {
  return el(
    "li",
    {},
    el("h3", {}, title),
    el("p.quiet", {}, reason),
    el("div.probes", {}, rows),
    el("p", {}, outcome),
  );
}

/**
 * @param {string} label
 * @param {Child} marks
 * @param {string} verdict
 */
function row(label, marks, verdict) {
  return el(
    "div.probe",
    {},
    el("code", {}, label),
    el("span.bar", {}, marks),
    el("span.quiet", {}, verdict),
  );
}

/**
 * Each probe, over what is left to search after it.
 * @param {Probe[]} probes
 */
function narrowing(probes) {
  let [low, high] = [0, 1];
  return probes.map(({ label, verdict, from, isEarly }) => {
    if (isEarly) low = Math.max(low, from);
    else high = Math.min(high, from);
    return row(
      label,
      [el("i.left", { "--from": low, "--share": high - low }), el("i.pin", { "--from": from })],
      verdict,
    );
  });
}

/**
 * @param {Search} search
 * @param {"offsets" | "time"} by
 */
function scan({ headers, header_count, scan_start, position }, by) {
  const length = position + headers[headers.length - 1].bytes - scan_start;
  const rows = headers.map((header) =>
    row(
      `byte ${header.position}`,
      el("i.range", {
        "--from": (header.position - scan_start) / length,
        "--share": header.bytes / length,
        class: header.position === position ? null : "passed",
      }),
      by === "time"
        ? time(header.time, true)
        : `${header.last_offset > header.base_offset ? "offsets" : "offset"} ${offsets(header.base_offset, header.last_offset)}`,
    ),
  );
  return [
    header_count > headers.length &&
      row(`${count(header_count - headers.length)} before`, null, ""),
    rows,
  ];
}
