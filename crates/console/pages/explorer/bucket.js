// The part of a partition that only the bucket has.

import { get, optional, Refusal } from "../api.js";
import { count, offsets, size, time } from "../format.js";
import { varied } from "../route.js";
import { card, notice, pager, reason, table } from "../widgets.js";

/**
 * The spans before the local start, as a card. There is none if the disk has the whole partition.
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function spansView({ path, query, partition: { tier } }) {
  if (!tier || tier.start >= tier.local_start) return null;
  const title = "Only in the bucket";
  const page = await optional(
    /** @type {Promise<SpanPage>} */ (get([...path, "spans"], { from: query.get("spans") })),
  );
  if (page instanceof Refusal) return card(title, notice(page.message));
  const rows = page.spans.map(({ base, end, bytes, last_time, why }) => [
    offsets(base, end - 1),
    size(bytes),
    time(last_time),
    reason(why),
  ]);
  return card(
    title,
    table("Spans", ["Offsets", "#Size", "Latest time (UTC)", "~Why it is retained"], rows),
    pager(`${count(tier.local_start - tier.start)} offsets`, [
      ["Oldest", query.has("spans") && varied({ spans: null })],
      ["Newer", page.later !== null && varied({ spans: page.later })],
    ]),
  );
}
