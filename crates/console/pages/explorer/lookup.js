// Asking for a lookup in a partition to be traced.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { offsets } from "../format.js";
import { href } from "../route.js";
import { card, empty, field, form, notice } from "../widgets.js";
import { offsetOrTime, timeOfPlace } from "./places.js";
import { bucketSteps, offsetSteps, timeSteps } from "./trace.js";

/**
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function lookupView({ path, query, partition: { ends } }) {
  const [offset, when] = [query.get("offset"), query.get("time")];
  const here = [...path, "trace"];
  const controls = form(
    ({ target }) => location.assign(href(here, offsetOrTime(target, ends))),
    field("Offset or time", {
      name: "target",
      size: 28,
      value: offset ?? when ?? "",
      placeholder: "1200, or 2027-01-31 08:00",
    }),
    el("button.primary", {}, "Trace"),
    el(
      "span.quiet",
      {},
      `Offsets here: ${ends ? offsets(ends.start, ends.end - 1) : "none"}. Times are in UTC.`,
    ),
  );
  if (offset === null && when === null) {
    const middle = ends && ends.end > ends.start && Math.floor((ends.start + ends.end) / 2);
    const example =
      middle !== false &&
      middle !== null &&
      el("a", { href: href(here, { offset: middle }) }, `Try offset ${middle}`);
    return card(
      "",
      controls,
      empty(el("p", {}, "See each step that the broker takes to answer a fetch."), example),
    );
  }
  const ask = async () => get(here, { offset, time: timeOfPlace(when) });
  const lookup = await optional(/** @type {Promise<Lookup>} */ (ask()));
  if (lookup instanceof Refusal) return card("", controls, notice(lookup.message));
  /** @param {number} base @param {number} batch */
  const link = (base, batch) => href([...path, "segments", base], { from: batch, batch });
  /** @param {number} from */
  const records = (from) => href([...path, "records"], { from });
  const steps = [
    lookup.by_time && timeSteps(lookup.by_time, records),
    lookup.by_offset && offsetSteps(lookup.by_offset, link),
    lookup.in_bucket && bucketSteps(lookup.in_bucket, records),
  ];
  return card(
    "",
    controls,
    steps.some(Boolean)
      ? el("ol.steps", {}, steps)
      : empty("This partition has had no record yet."),
  );
}
