// Offsets and times, as people type them.

import { Refusal } from "../api.js";

const DATE =
  /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?))? ?(?:UTC|(Z|[+-]\d\d:\d\d))?$/i;
const EXAMPLE = "such as 2027-01-31 8:00";

/**
 * Tells an offset from a time. Thirteen digits that are no offset here are a time in milliseconds.
 * @param {string} typed
 * @param {Ends | null} ends
 */
export function offsetOrTime(typed, ends) {
  const text = typed.trim();
  const isOffset =
    /^\d{0,19}$/.test(text) && (text.length !== 13 || Number(text) <= (ends?.end ?? 0));
  return isOffset ? { offset: text, time: null } : { offset: null, time: text };
}

/**
 * For a time that `offsetOrTime` has found.
 * @param {string | null} text
 */
export function timeOfPlace(text) {
  return timeIn(text, `neither an offset nor a time ${EXAMPLE}`);
}

/**
 * A date with or without a time and a zone, or milliseconds since 1970. Those need the unit, unless
 * they have thirteen digits. Throws a `Refusal`.
 * @param {string | null} text
 */
export function timeIn(text, fault = `not a time ${EXAMPLE}`) {
  if (!text) return null;
  if (/^(\d{13}|\d{1,15} ?ms)$/.test(text)) return parseInt(text);
  const [, day, hour = "0:00", zone = "Z"] = DATE.exec(text.trim()) ?? [];
  const millis = Date.parse(`${day}T${hour.replace(/^\d:/, "0$&")}${zone.toUpperCase()}`);
  // The browser would take the 31st of February for a day in March.
  if (!Number.isNaN(millis) && new Date(day).toJSON().startsWith(day)) return millis;
  throw new Refusal(400, `“${text}” is ${fault}`);
}
