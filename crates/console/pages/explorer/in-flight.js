// The records that a share group has begun with, and not finished.

import { el } from "../dom.js";
import { count, span } from "../format.js";
import { href } from "../route.js";
import { badge, card, empty, notice, table } from "../widgets.js";

/** @param {InFlight[]} partitions */
export function inFlightCard(partitions) {
  const rows = partitions.flatMap(({ topic, partition, runs }) =>
    runs.map((run) => [
      `${topic}-${partition}`,
      el(
        "a",
        { href: href(["topics", topic, partition, "records"], { from: run.first }) },
        run.first === run.last ? `${run.first}` : `${run.first}–${run.last}`,
      ),
      state(run),
      count(run.deliveries),
      run.holder?.[0] ?? "–",
      run.holder ? span(run.holder[1]) : "–",
    ]),
  );
  const columns = ["~Partition", "#Offsets", "State", "#Deliveries", "~Member", "#Lock ends in"];
  const troubles = new Set(partitions.flatMap(({ letter_trouble }) => letter_trouble ?? []));
  return card(
    "In flight",
    [...troubles].map((trouble) => notice(`dead letters cannot be written: ${trouble}`)),
    rows.length ? table("In flight", columns, rows) : empty("No running consumer has a record."),
  );
}

/** @param {InFlight["runs"][0]} run */
function state({ holder, deliveries, awaits_letter }) {
  if (awaits_letter) return badge("bad", "awaits its dead letter");
  if (!holder) return badge("warn", "awaits a retry");
  return deliveries > 1 ? badge("warn", "being retried") : badge("good", "held");
}
