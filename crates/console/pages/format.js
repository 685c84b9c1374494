// Numbers, sizes and times as people read them. All times are in UTC.

const SPANS = /** @type {const} */ ([
  [31_536_000_000, "year"],
  [86_400_000, "day"],
  [3_600_000, "hour"],
  [60_000, "minute"],
  [1000, "second"],
]);

/** @param {number | null | undefined} number */
export function count(number) {
  return number?.toLocaleString("en-US") ?? "–";
}

/**
 * @param {number} number
 * @param {string} one
 */
export function counted(number, one, many = `${one}s`) {
  return `${count(number)} ${number === 1 ? one : many}`;
}

/** @param {number | null | undefined} bytes */
export function size(bytes) {
  if (bytes === null || bytes === undefined) return "–";
  const power = Math.min(6, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  const amount = bytes / 1024 ** power;
  const digits = power > 0 && amount < 100 ? 1 : 0;
  return `${Number(amount.toFixed(digits))}\u00a0${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

/**
 * In its largest unit.
 * @param {number} millis
 */
export function span(millis) {
  const [length, unit] = SPANS.find(([length]) => millis >= length) ?? [1, "millisecond"];
  const amount = millis / length;
  return counted(Number(amount.toFixed(amount < 10 ? 1 : 0)), unit);
}

/**
 * A producer can give a record any time, also one that no date stands for.
 * @param {number | null} millis
 */
export function time(millis, precise = false) {
  if (millis === null) return "–";
  const date = new Date(millis);
  if (Number.isNaN(date.getTime())) return `${millis} ms`;
  return date
    .toISOString()
    .replace("T", " ")
    .slice(0, precise ? -1 : -5);
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/**
 * @param {number} first
 * @param {number} last
 */
export function offsets(first, last) {
  return last < first ? "none" : first === last ? `${first}` : `${first}–${last}`;
}

/** @param {number} base */
export function fileName(base) {
  return `${String(base).padStart(20, "0")}.log`;
}

/** The words that a message begins with. Any other first word may be a name, which stays as it is. */
const OPENERS =
  /^(an?|the|this|that|there|it|its|no|not|node|nothing|give|some|compaction|retention|offset|partition|\d+) /;

/** @param {string} text */
export function capitalised(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}`;
}

/** @param {string} text */
export function sentence(text) {
  return `${OPENERS.test(text) ? capitalised(text) : text}.`;
}

/** @param {Usage | null} usage */
export function keeps(usage) {
  if (!usage) return "–";
  const limits = [
    usage.compacted && "last of each key",
    usage.retention_ms !== null && span(usage.retention_ms),
    usage.retention_bytes !== null && `${size(usage.retention_bytes)} a partition`,
  ];
  return limits.filter(Boolean).join(", ") || "everything";
}
