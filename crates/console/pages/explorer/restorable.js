// What can be restored from the bucket.

import { el } from "../dom.js";
import { count, span, time } from "../format.js";
import { badge, card, stat, table } from "../widgets.js";

/** @param {Restorable} points */
export function restorableCard(points) {
  const { oldest, newest, age_ms, deleted, deleted_count } = points;
  const rows = deleted.map(({ name, last_point, is_purging }) => [
    name,
    last_point === null ? "none" : time(last_point),
    is_purging
      ? badge("warn", "being purged")
      : last_point !== null && el("code", {}, restoreCommand(name, last_point)),
  ]);
  return card(
    "Restore points",
    el(
      "dl.stats",
      {},
      age_ms === null
        ? stat("Newest", "none yet")
        : stat(
            "Newest",
            [`${span(age_ms)} ago`, points.is_partial && badge("warn", "partial")],
            time(newest),
          ),
      oldest !== null && stat("Oldest", time(oldest)),
      stat("Window", span(points.window_ms)),
    ),
    el(
      "p.quiet",
      {},
      "A point is made only if something has changed. To see a topic as it was, run ",
      el("code", {}, "chiplog topic restore TOPIC --at TIME --as NAME"),
      ".",
    ),
    rows.length > 0 &&
      table("Deleted topics", ["~Deleted topic", "Last point", "~To bring it back"], rows),
    deleted_count > rows.length &&
      el("p.quiet", {}, `And ${count(deleted_count - rows.length)} more.`),
  );
}

/**
 * @param {string} name
 * @param {number} millis
 */
function restoreCommand(name, millis) {
  return `chiplog topic restore --topic=${name} --at ${new Date(millis).toISOString()}`;
}
