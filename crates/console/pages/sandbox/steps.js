// Kafka's storage in seven steps. Each makes what it needs, so they work in any order.

import { withSettings } from "./driver.js";

const HALF_A_DAY = 43_200_000;
/** How long the visitor sees what the power cut is about to take. */
const PAUSE_MS = 1500;
/** A step begins in an empty log if it might fill this one. */
const MOST_RECORDS = 350;
const MOST_SEGMENTS = 40;

/** What the texts and the amounts of the steps assume. */
const USUAL = {
  segment_bytes: 1024,
  index_interval: 256,
  batch_bytes: 200,
  linger_ms: 1000,
  codec: "none",
  keys: 6,
  policy: "delete",
  retention_ms: 2 * HALF_A_DAY,
  retention_bytes: -1,
  tombstone_ms: 3_600_000,
  durability: "synced",
  bucket: "off",
};
const SEND = { do: "send" };
const SYNC = { do: "tick", ms: 0 };

/** @param {number} count */
const produce = (count) => [{ do: "produce", count }, SEND, SYNC];

/** @param {Picture} picture */
export function prepare({ records, segments, spans }) {
  const isCrowded = records.length > MOST_RECORDS || segments.length > MOST_SEGMENTS;
  const reset = isCrowded || spans.length > 0 ? [{ do: "reset" }] : [];
  return [...reset, withSettings(USUAL), SEND, SYNC];
}

/**
 * The last batch that a lookup reaches by jumping to an index entry and then scanning.
 * @param {Picture} picture
 */
function pastAnEntry({ segments, records }) {
  const found = segments.flatMap(({ batches }) =>
    batches.filter(
      (batch, n) => batch.indexed === null && n > 0 && batches[n - 1].indexed !== null,
    ),
  );
  return found.findLast((batch) => records.some(({ offset }) => offset === batch.last_offset));
}

/**
 * @typedef {object} Step
 * @property {string} title
 * @property {string} text
 * @property {string} show The name of its button.
 * @property {((picture: Picture) => Action[] | Promise<Action[]>)[]} plans
 * @property {string} marks A selector of what it speaks of.
 * @property {(picture: Picture) => string} [says] What it has done, if the last note does not say.
 * @property {[string, Action]} [invites] A button that its text speaks of.
 */

/** @type {Step[]} */
export const STEPS = [
  {
    title: "A log only grows at its end",
    text: "A record is a small message: a value under a key, which here is a letter. A log is a list of records that only grows at its end. Kafka spreads a stream of records over several logs, which it calls partitions, and this page has one. A producer sends records in batches to the server, called a broker. The broker adds each batch to a file, called a segment, and numbers the records. That number is a record's offset, and it never changes.",
    show: "Produce 10 records",
    plans: [() => produce(10)],
    marks: ".segment.active .batch:nth-last-child(-n + 2 of .batch)",
    says: ({ ends: { end } }) => `The new records got the offsets ${end - 10} to ${end - 1}.`,
  },
  {
    title: "It is cut into segments",
    text: "Only the last segment, the active one, is written to. When it is full, the broker closes it and starts another, which is named after its first offset. A closed segment is never added to, so it can be copied or deleted as a whole.",
    show: "Produce 40 more",
    plans: [() => produce(40)],
    marks: ".segment:nth-last-child(-n + 2 of .segment) > .label",
    says: ({ segments }) =>
      `Segment ${segments.at(-2)?.base} is closed, and segment ${segments.at(-1)?.base} is now the active segment.`,
  },
  {
    title: "A sparse index finds an offset",
    text: "Only now and then does a batch get an index entry, which says at which byte it lies. A lookup picks the segment by its name, jumps to the nearest entry, and scans the few batches after it. Those are outlined, and the steps are under “Trace a lookup”.",
    show: "Look up an offset",
    plans: [
      (picture) => (pastAnEntry(picture) ? [] : produce(60)),
      (picture) => [{ do: "trace", offset: pastAnEntry(picture)?.last_offset }],
    ],
    marks: ".batch.scanned",
  },
  {
    title: "Reading takes nothing away",
    text: "A consumer is a program that reads records, and keeps only its position in the log. Any number of consumers can read the same records, each at its own pace, and one that rewinds reads them again.",
    show: "Read 5 records",
    plans: [
      ({ records, consumer }) =>
        records.filter(({ offset }) => Number(offset) >= consumer).length < 5 ? produce(10) : [],
      () => [{ do: "read", count: 5 }],
    ],
    marks: ".read li:nth-child(-n + 5)",
  },
  {
    title: "Compaction keeps each key's last record",
    text: "Compaction rewrites closed segments without the records that a later record with the same key has replaced. With so few keys, most records are removed. Offsets stay, so gaps appear. A tombstone, a key with no value, deletes its key and is later removed itself: press “+1 day” to see that.",
    show: "Delete key A, and compact",
    plans: [
      () => [withSettings({ policy: "compact" }), ...produce(30)],
      () => [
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
    marks: ".segment:has(.tombstone) :is(.gone, .tombstone)",
    invites: ["+1 day", { do: "advance", ms: 2 * HALF_A_DAY }],
  },
  {
    title: "Retention deletes whole segments",
    text: "Once a segment's newest record is older than the retention time, the segment is deleted, whether or not anyone has read it. The log then starts at a later offset, and new records are numbered on from where they were.",
    show: "Let a day pass",
    plans: [
      () => [...produce(30), { do: "advance", ms: HALF_A_DAY }],
      () => [...produce(30), { do: "advance", ms: HALF_A_DAY + 60_000 }],
    ],
    marks: ".deleted",
  },
  {
    title: "A power cut takes what was not synced",
    text: "By default chiplog answers a producer only once its batch is on disk, so a crash loses nothing that was acknowledged. With durability cached, which is how Kafka runs, it answers sooner and can lose the end of the log. Watch the dashed batches, which are not on disk yet.",
    show: "Write cached, and cut the power",
    plans: [
      () => [withSettings({ durability: "cached" }), { do: "produce", count: 18 }, SEND],
      async () => {
        await new Promise((resume) => setTimeout(resume, PAUSE_MS));
        return [{ do: "cut_power" }, withSettings({ durability: "synced" })];
      },
    ],
    marks: ".lost, .batch.unsynced",
  },
];
