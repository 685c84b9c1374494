// The producer, the broker and the consumer, and the records on their way between them.

import { el } from "../dom.js";
import { counted, fileName, offsets, size, time } from "../format.js";
import { redraw } from "../route.js";
import { badge, field, form, meter, reason } from "../widgets.js";
import { act, state } from "./driver.js";

/** The log's end and the consumer's place when the stage was last shown. */
let shown = { end: Infinity, consumer: Infinity };

/** @param {Picture} picture */
export function stage(picture) {
  const latest = picture.notes[0]?.[1];
  return el(
    "div.stage",
    {},
    actor("Producer", "producer", producer(picture)),
    actor(
      "Broker",
      "broker",
      broker(picture),
      el("p.latest", { role: state.isProducing ? null : "status" }, latest ?? "The log is empty."),
    ),
    actor("Consumer", "consumer", consumer(picture)),
  );
}

/**
 * @param {string} name
 * @param {string} kind
 * @param {...Child} content
 */
function actor(name, kind, ...content) {
  return el(`section.card.${kind}`, { "aria-label": name }, el("h2", {}, name), content);
}

/**
 * @param {string} label
 * @param {...Action} actions
 */
function button(label, ...actions) {
  return el("button", { type: "button", onclick: () => act(...actions) }, label);
}

/**
 * @param {string} label
 * @param {"isProducing" | "isFollowing"} name
 */
function toggle(label, name) {
  const onclick = () => {
    state[name] = !state[name];
    redraw();
  };
  return el("button", { "aria-pressed": String(state[name]), onclick }, label);
}

/**
 * @param {Chip} record
 * @param {import("../dom.js").Attributes} attributes
 */
function chip({ offset, key, value }, attributes = {}) {
  const hue = [...key].reduce((sum, letter) => sum + 57 * (letter.codePointAt(0) ?? 0), 0) % 360;
  const title = `${key}: ${value ?? "tombstone"}`;
  return el(
    `span.chip${value === null ? ".tombstone" : ""}`,
    { "--hue": hue, title, ...attributes },
    el("b", {}, key),
    offset,
  );
}

/** @param {Picture} picture */
function producer({ waiting, waiting_bytes, waited_ms, settings }) {
  const [limit, linger] = [Number(settings.batch_bytes), Number(settings.linger_ms)];
  /** @param {Event} event */
  const tombstone = (event) => {
    const own = /** @type {HTMLButtonElement} */ (event.target).form;
    if (own?.reportValidity()) act({ do: "write", key: new FormData(own).get("key"), value: null });
  };
  const rates = [1, 3, 10].map((rate) =>
    el("option", { value: rate, selected: rate === state.rate }, `${rate * 2.5} records/s`),
  );
  /** @param {Event} event */
  const onchange = (event) =>
    (state.rate = Number(/** @type {HTMLSelectElement} */ (event.target).value));
  return [
    el("p.quiet", {}, "A batch is sent when it is full, or after the linger time."),
    el(
      "div.tray",
      {},
      waiting.map((record) => chip(record)),
    ),
    el(
      "div.gauges",
      {},
      [meter(waiting_bytes / limit), `${waiting_bytes} of ${limit} B`],
      [meter(waited_ms / linger), `${(waited_ms / 1000).toFixed(1)} of ${linger / 1000} s`],
    ),
    el(
      "div.controls",
      {},
      button("Produce 1", { do: "produce", count: 1 }),
      button("Produce 20", { do: "produce", count: 20 }),
      button("Send now", { do: "send" }),
    ),
    el(
      "div.controls",
      {},
      toggle("Keep producing", "isProducing"),
      el("select", { "aria-label": "Rate", onchange }, rates),
    ),
    form(
      ({ key, value }) => act({ do: "write", key, value }),
      field("Key", { name: "key", required: true, maxlength: 8, size: 2, value: "A" }),
      field("Value", { name: "value", maxlength: 64, size: 9, value: "hello" }),
      el("button", {}, "Write"),
      el("button", { type: "button", onclick: tombstone }, "Delete key"),
    ),
  ];
}

/** @param {Picture} picture */
function broker(picture) {
  const { start, ends, segments, now } = picture;
  const records = new Map(picture.records.map((record) => [record.offset, record]));
  const advances = Object.entries({
    "+1 minute": 60_000,
    "+1 hour": 3_600_000,
    "+1 day": 86_400_000,
  });
  return [
    el(
      "p.quiet.ends",
      {},
      `Log start ${start} · `,
      ends.start > start && `local start ${ends.start} · `,
      `durable end ${ends.durable} · high watermark ${ends.high_watermark} · log end ${ends.end}`,
    ),
    el(
      "div.files",
      { tabindex: 0, role: "group", "aria-label": "Segments" },
      start > 0 &&
        el("p.deleted.gone", {}, `Deleted: ${start > 1 ? `offsets 0–${start - 1}` : "offset 0"}`),
      picture.spans.length > 0 && bucket(picture),
      segments.map((own) => segment(picture, own, records)),
    ),
    el(
      "ul.legend",
      {},
      el("li", {}, el("i.key.pin"), "Index entry: offset → byte"),
      el("li", {}, el("i.key.unsynced"), "Not on disk yet"),
      el("li", {}, el("span.chip.tombstone", {}, el("b", {}, "A")), "Tombstone"),
      el("li", {}, el("i.key.gone"), "Compacted away, or deleted"),
      el("li", {}, el("i.key.reader"), "Consumer"),
    ),
    el(
      "div.controls",
      {},
      el("span.clock", {}, `${time(now)} UTC`),
      advances.map(([label, ms]) => button(label, { do: "advance", ms })),
    ),
    el(
      "div.controls",
      {},
      button("Compact", { do: "compact" }),
      button("Cut the power", { do: "cut_power" }),
      button("Start over", { do: "reset" }),
    ),
  ];
}

/** @param {Picture} picture */
function bucket({ spans, ends, consumer }) {
  const drawn = spans.map(({ base, end, bytes }) => [
    base <= consumer && consumer < Math.min(end, ends.start) && el("span.cursor"),
    el(
      "button.span",
      { type: "button", title: size(bytes), onclick: () => act({ do: "trace", offset: base }) },
      offsets(base, end - 1),
    ),
  ]);
  const total = spans.reduce((sum, span) => sum + span.bytes, 0);
  return el(
    "div.segment.remote",
    { "data-key": "bucket" },
    el(
      "div.label",
      {},
      el("code", {}, "s3://sandbox"),
      badge("plain", "bucket"),
      el("span.quiet", {}, `${size(total)}, ${counted(spans.length, "span")}`),
    ),
    el("div.batches", {}, drawn),
    el("div.why.quiet", {}, "A segment may leave the disk once the bucket has its records."),
  );
}

/**
 * @param {Picture} picture
 * @param {Picture["segments"][0]} own
 * @param {Map<number | null, Chip>} records
 */
function segment(picture, own, records) {
  let next = own.base;
  const batches = own.batches.map((batch) => {
    const before = gap(next, batch.base_offset);
    next = batch.last_offset + 1;
    return [
      before,
      drawBatch(picture, batch, records, picture.trace?.search?.segment === own.base),
    ];
  });
  const entries = own.batches.filter(({ indexed }) => indexed !== null).length;
  return el(
    `div.segment.${own.due ? "due" : own.active ? "active" : "closed"}`,
    { "data-key": own.base },
    el(
      "div.label",
      {},
      el("code", {}, fileName(own.base)),
      badge(own.active ? "warn" : "plain", own.active ? "active" : "closed"),
      el(
        "span.quiet",
        {},
        `${size(own.bytes)}, ${counted(entries, "index entry", "index entries")}`,
      ),
    ),
    el(
      "div.batches",
      {},
      batches,
      gap(next, own.end),
      own.active && picture.consumer >= own.end && el("span.cursor"),
      own.active &&
        picture.lost.length > 0 &&
        el(
          "span.lost",
          {},
          el("b", {}, "Lost:"),
          picture.lost.map((record) => chip(record)),
        ),
    ),
    el("div.why.quiet", {}, reason(own.why)),
  );
}

/**
 * @param {number} from
 * @param {number} to
 */
function gap(from, to) {
  return (
    to > from &&
    el(
      "span.gone",
      { title: `Offsets ${from} to ${to - 1} were compacted away` },
      to - from > 1 ? `${from}–${to - 1}` : from,
    )
  );
}

/**
 * @param {Picture} picture
 * @param {Batch} batch
 * @param {Map<number | null, Chip>} records
 * @param {boolean} isTraced
 */
function drawBatch({ ends, consumer, trace }, batch, records, isTraced) {
  /** @type {Child[]} */
  const chips = [];
  for (let offset = batch.base_offset; offset <= batch.last_offset; offset++) {
    const record = records.get(offset);
    const onclick = () => act({ do: "trace", offset });
    chips.push(
      offset === consumer && el("span.cursor"),
      record ? chip(record, { onclick, "data-offset": offset }) : el("span.chip.gone", {}, offset),
    );
  }
  const search = isTraced ? trace?.search : null;
  const kinds = [
    batch.last_offset >= ends.durable && "unsynced",
    search && batch.position >= search.scan_start && batch.position <= search.position && "scanned",
  ];
  return el(
    "span.batch",
    {
      class: kinds.filter(Boolean).join(" "),
      "data-key": batch.base_offset,
      title: `${batch.bytes} bytes at byte ${batch.position}, codec ${batch.codec}`,
    },
    batch.indexed !== null && el("span.entry", {}, `${batch.indexed} → ${batch.position}`),
    chips,
  );
}

/** @param {Picture} picture */
function consumer({ consumer, start, ends, read }) {
  const lines = read.map((record) =>
    el("li", {}, chip(record), el("bdi", {}, record.value ?? "tombstone")),
  );
  return [
    el("p.quiet", {}, "It keeps only a number: the next offset to read."),
    el(
      "p.position",
      {},
      el("b", {}, consumer),
      ` lag ${Math.max(0, ends.high_watermark - Math.max(consumer, start))}`,
    ),
    consumer < start &&
      el("p.quiet", {}, `That offset is deleted, so the consumer will skip to ${start}.`),
    el(
      "div.controls",
      {},
      button("Step", { do: "read", count: 1 }),
      toggle("Follow", "isFollowing"),
      button("Rewind", { do: "seek", offset: 0 }),
    ),
    el("ol.read", { "aria-label": "Read last" }, lines),
  ];
}

/**
 * Has `element` come from where `origin` is.
 * @param {Element | null} element
 * @param {Element | null} origin
 */
function fly(element, origin) {
  if (!element || !origin || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const [from, to] = [origin, element].map((end) => end.getBoundingClientRect());
  const ghost = /** @type {HTMLElement} */ (element.cloneNode(true));
  const at = (/** @type {DOMRect} */ box) => `${box.x + scrollX}px ${box.y + scrollY}px`;
  // The element itself would be clipped by the list that it scrolls in.
  const flight = el("div.flight", { "aria-hidden": "true" }, ghost);
  document.body.append(flight);
  const timing = { duration: 380, easing: "ease-in-out" };
  flight.animate({ translate: [at(from), at(to)] }, timing).onfinish = () => flight.remove();
  element.animate({ opacity: [0, 0] }, timing);
}

addEventListener("drawn", () => {
  const [files, { picture }] = [document.querySelector("main .files"), state];
  if (!files || !picture) return;
  const arrived = [...files.querySelectorAll(".batch")].filter(
    (batch) => Number(batch.getAttribute("data-key")) >= shown.end,
  );
  if (arrived.length) files.scrollTop = files.scrollHeight;
  for (const batch of arrived.slice(-4)) fly(batch, document.querySelector("main .tray"));
  if (picture.consumer > shown.consumer) {
    fly(
      document.querySelector("main .read .chip"),
      files.querySelector(`[data-offset="${picture.read[0]?.offset}"]`),
    );
  }
  shown = { end: picture.ends.end, consumer: picture.consumer };
});
