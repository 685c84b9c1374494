// Asking for a lookup in a partition to be traced.

import { get, optional, Refusal } from "../api.js";
import { el } from "../dom.js";
import { offsets } from "../format.js";
import { href } from "../route.js";
import { card, empty, field, form, notice } from "../widgets.js";
import { offsetSteps, timeSteps } from "./trace.js";

/**
 * @param {Place} place
 * @returns {Promise<Child>}
 */
export async function lookupView({ path, query, partition: { ends } }) {
  const [offset, when] = [query.get("offset"), query.get("time")];
  const here = [...path, "trace"];
  const controls = form(
    ({ target }) =>
      location.assign(
        href(
          here,
          isOffset(target.trim(), ends?.end ?? 0)
            ? { offset: target.trim() }
            : { time: target.trim() },
        ),
      ),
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
  const time = when === null ? null : parseTime(when);
  const lookup = Number.isNaN(time)
    ? new Refusal(400, "that is neither an offset nor a time such as 2027-01-31 08:00")
    : await optional(/** @type {Promise<Lookup>} */ (get(here, { offset, time })));
  if (lookup instanceof Refusal) return card("", controls, notice(lookup.message));
  /** @param {number} base @param {number} batch */
  const link = (base, batch) => href([...path, "segments", base], { from: batch, batch });
  const steps = [
    lookup.by_time && timeSteps(lookup.by_time),
    lookup.by_offset && offsetSteps(lookup.by_offset, link),
  ];
  return card(
    "",
    controls,
    steps.some(Boolean)
      ? el("ol.steps", {}, steps)
      : empty("This partition has had no record yet."),
  );
}

/**
 * Thirteen digits that are no offset here are a time in milliseconds.
 * @param {string} text
 * @param {number} end
 */
function isOffset(text, end) {
  return /^\d{0,19}$/.test(text) && (text.length !== 13 || Number(text) <= end);
}

/**
 * A date with or without a time and a zone, or milliseconds since 1970.
 * @param {string} text
 */
function parseTime(text) {
  if (/^\d{1,15} ?(ms)?$/.test(text)) return parseInt(text);
  const [, day, hour = "00:00", zone = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? ?(?:UTC|(Z|[+-]\d\d:\d\d))?$/i.exec(
      text,
    ) ?? [];
  // The browser would take the 31st of February for a day in March.
  return new Date(day).toJSON()?.startsWith(day) ? Date.parse(`${day}T${hour}${zone}`) : NaN;
}
