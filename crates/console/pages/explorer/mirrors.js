// The mirrors of other clusters.

import { el } from "../dom.js";
import { count, counted, span } from "../format.js";
import { badge, card, table } from "../widgets.js";

/** @param {Mirror[]} mirrors */
export function mirrorsCard(mirrors) {
  const rows = mirrors.map((mirror) => [
    mirror.name,
    mirror.from,
    state(mirror),
    count(mirror.partitions),
    count(mirror.lag_records),
    mirror.lag_ms > 0 ? span(mirror.lag_ms) : "none",
  ]);
  const columns = ["~Mirror", "~Source", "State", "#Partitions", "#Records behind", "#Time behind"];
  return card(
    "Mirrors",
    table("Mirrors", columns, rows),
    el(
      "p.quiet",
      {},
      el("code", {}, "chiplog mirror status"),
      " shows each topic, and what is wrong.",
    ),
  );
}

/** @param {Mirror} mirror */
function state({ is_stopped, stopped, failing, has_trouble }) {
  if (is_stopped) return badge("warn", "stopped");
  if (stopped > 0) return badge("bad", `${counted(stopped, "partition")} stopped`);
  return failing > 0 || has_trouble ? badge("warn", "failing") : badge("good", "copying");
}
