// Kafka's storage in seven steps, each of which can be done in the sandbox with one click.

import { el } from "../dom.js";
import { href, redraw } from "../route.js";
import { inTurn, state, withSettings } from "./driver.js";

const SEND = { do: "send" };
const SYNC = { do: "tick", ms: 0 };

/**
 * Enough records for there to be closed segments.
 * @param {Picture} picture
 */
const stock = ({ segments }) =>
  segments.length < 2 ? [{ do: "produce", count: 50 }, SEND, SYNC] : [];

/** @type {{title: string, text: string, show: string, plans: ((picture: Picture) => Action[])[]}[]} */
const STEPS = [
  {
    title: "A log only grows at its end",
    text: "A record is a small message: a value, under a key such as a customer's name. Here each key is a letter. A producer is a program that sends records, in batches, to the server, which is called a broker. The broker adds each batch to the end of a file, just as it came, and numbers its records. The number is a record's offset, and it never changes.",
    show: "Produce 10 records",
    plans: [() => [{ do: "produce", count: 10 }]],
  },
  {
    title: "It is cut into segments",
    text: "When the active file is full, the broker closes it and starts another, named after its first offset. A closed segment is never added to, so it can be copied or deleted as a whole.",
    show: "Produce 40 more",
    plans: [() => [{ do: "produce", count: 40 }]],
  },
  {
    title: "A sparse index finds an offset",
    text: "Only now and then does a batch get an index entry, which says at which byte it lies. A lookup picks the segment by its name, jumps to the nearest entry, and scans the few batches after it. Those are outlined, and the steps are under “Trace a lookup”.",
    show: "Look up an offset",
    plans: [
      stock,
      ({ segments: [first] }) => [
        { do: "trace", offset: first.batches.at(-2)?.last_offset ?? first.base },
      ],
    ],
  },
  {
    title: "Reading takes nothing away",
    text: "A consumer is a program that reads records, and keeps only its position in the log. Any number of consumers can read the same records, each at its own pace, and one that rewinds reads them again.",
    show: "Read 5 records",
    plans: [stock, () => [{ do: "read", count: 5 }]],
  },
  {
    title: "Compaction keeps each key's last record",
    text: "Compaction rewrites closed segments without the records that a later record with the same key has replaced, and merges small segments. With so few keys, most records are removed. Offsets stay, so gaps appear. A tombstone, a key with no value, deletes its key and is later removed itself: advance the clock by a day to see that.",
    show: "Delete key A, and compact",
    plans: [
      stock,
      (picture) => [
        withSettings(picture, { policy: "compact" }),
        ...["A", ..."BCDEF".repeat(2)].map((key) => ({
          do: "write",
          key,
          value:
            key === "A"
              ? null
              : "a newer value, long enough to fill the segment before long".padEnd(64, "."),
        })),
        SEND,
        { do: "compact" },
      ],
    ],
  },
  {
    title: "Retention deletes whole segments",
    text: "Once a segment's newest record is older than the retention time, the file is deleted, whether or not anyone has read it. The log start offset moves up, and offsets go on counting from where they were.",
    show: "Let a day pass",
    plans: [
      (picture) => [
        withSettings(picture, { policy: "delete", retention_ms: 86_400_000 }),
        ...stock(picture),
        { do: "advance", ms: 43_200_000 },
      ],
      () => [
        { do: "produce", count: 40 },
        { do: "advance", ms: 43_260_000 },
      ],
    ],
  },
  {
    title: "A power cut takes what was not synced",
    text: "By default chiplog answers a producer only once its batch is on disk, so a crash loses nothing that was acknowledged. With durability cached, which is how Kafka runs, it answers sooner and can lose the end of the log. Recovery finds where the whole batches stop.",
    show: "Write cached, and cut the power",
    plans: [
      (picture) => [
        withSettings(picture, { durability: "cached" }),
        { do: "produce", count: 18 },
        SEND,
      ],
      () => [{ do: "cut_power" }],
      (picture) => [withSettings(picture, { durability: "synced" })],
    ],
  },
];

const WORDS = {
  Linger: "How long a producer waits for more records before it sends a batch.",
  "Page cache": "The memory in which the system keeps files. A power cut empties it.",
  Sync: "Waiting until what was written is on the disk, and not only in the page cache.",
  "Durable end": "Every record before this offset is on the disk.",
  "High watermark": "Every record before this offset is safe enough for consumers to read.",
  Lag: "How many offsets a consumer has still to read.",
  CRC: "A checksum of each batch, by which a damaged or half-written one is known.",
};
const STEP = "chiplog-step";

export function walkthrough() {
  const kept = Number(sessionStorage.getItem(STEP));
  const current = kept in STEPS ? kept : 0;
  const { title, text, show, plans } = STEPS[current];
  const isLast = current === STEPS.length - 1;
  /** @param {number} place */
  const goTo = (place) => () => {
    sessionStorage.setItem(STEP, String(Math.max(0, place) % STEPS.length));
    redraw();
  };
  const onclick = () => {
    state.isProducing = false;
    const files = document.querySelector("main .files");
    if (files && files.getBoundingClientRect().top > innerHeight) files.scrollIntoView();
    inTurn(...plans);
  };
  const explorer = el("a", { href: href(["topics"]) }, "your own topics");
  const words = Object.entries(WORDS).map(([word, meaning]) =>
    el("li", {}, el("b", {}, `${word}. `), meaning),
  );
  return el(
    "section.card.walkthrough",
    { "aria-label": "Walkthrough" },
    el(
      "div",
      { "aria-live": "polite" },
      el("h2", {}, el("span.quiet", {}, `${current + 1} of ${STEPS.length}`), title),
      el("p", {}, text),
      isLast &&
        el(
          "p",
          {},
          "That is all of it. Change the settings, plot the index below, or see ",
          explorer,
          ".",
        ),
    ),
    el(
      "div.controls",
      {},
      el("button.primary", { onclick }, show),
      el(
        "button",
        { onclick: goTo(current - 1), "aria-disabled": current === 0 && "true" },
        "Back",
      ),
      el("button", { onclick: goTo(current + 1) }, isLast ? "From the top" : "Next"),
    ),
    el("details", {}, el("summary", {}, "Other words on this page"), el("ul", {}, words)),
  );
}
