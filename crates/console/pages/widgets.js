// The parts that several pages are made of.

import { el } from "./dom.js";
import { capitalised, count, sentence, size, time } from "./format.js";
import { href, varied } from "./route.js";

/** @type {Record<string, string>} */
const FAULTS = {
  failed: "stopped",
  offline: "offline",
  below_min_in_sync: "under min ISR",
  under_replicated: "under-replicated",
  cleaner_failing: "cleaner failing",
  long_transaction: "long transaction",
};

/**
 * @param {[string, string][]} trail The names and addresses of the pages above this one.
 * @param {Child} title
 * @param {Child} [summary]
 */
export function heading(trail, title, summary) {
  const crumbs = trail.map(([name, to]) => el("a", { href: to }, name));
  return el(
    "div.heading",
    {},
    trail.length > 0 && el("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
    el("h1", { tabindex: -1 }, title),
    summary && el("p.quiet", {}, summary),
  );
}

/**
 * @param {string} title
 * @param {...Child} content
 */
export function card(title, ...content) {
  return el("section.card", { "data-key": title || null }, title && el("h2", {}, title), content);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [remark]
 */
export function stat(label, value, remark) {
  return el("div.stat", {}, el("dt", {}, label), el("dd", {}, el("b", {}, value), remark));
}

/**
 * @param {string} kind `good`, `warn`, `bad` or `plain`.
 * @param {Child} text
 */
export function badge(kind, text) {
  return el(`span.badge.${kind}`, {}, text);
}

/** @param {Trouble} trouble */
export function faultBadge({ fault }) {
  const isGrave = ["failed", "offline", "below_min_in_sync"].includes(fault);
  return badge(isGrave ? "bad" : "warn", FAULTS[fault] ?? fault);
}

/** @param {string} message As the broker words it. */
export function notice(message) {
  return el("p.notice", { role: "status" }, sentence(message));
}

/**
 * What keeps a segment, in the broker's words but with sizes and times as everywhere else here.
 * @param {string} why
 * @returns {Child}
 */
export function reason(why) {
  const parts = `${capitalised(why)}.`.split(/(\d{4}-\d\d-\d\dT[\d:]+Z|\d+ more bytes)/);
  return parts.map((part, place) => {
    if (place % 2 === 0) return part;
    if (part.endsWith("bytes")) return `another ${size(parseInt(part))}`;
    return el("time", { datetime: part }, time(Date.parse(part)));
  });
}

/** @param {...Child} content */
export function empty(...content) {
  return el("div.empty", {}, content);
}

/** @param {number} share */
export function meter(share) {
  return el("span.meter", { "--share": Math.max(0, Math.min(1, share || 0)) });
}

/**
 * A column whose name begins with `#` has numbers, and one with `~` may wrap. On a narrow screen,
 * each row of a wide table becomes a block in which the cells have their own labels.
 * @param {string} label
 * @param {string[]} columns
 * @param {(Child[] | HTMLElement)[]} rows
 */
export function table(label, columns, rows) {
  const kinds = columns.map((name) => ({ "#": ".number", "~": ".prose" })[name.charAt(0)] ?? "");
  const names = columns.map((name) => name.replace(/^[#~]/, ""));
  const head = names.map((name, n) => el(`th${kinds[n]}`, {}, name));
  /** @param {Child} content @param {number} n */
  const cell = (content, n) => el(`td${kinds[n]}`, { "data-label": names[n] }, content);
  const body = rows.map((row) => (Array.isArray(row) ? el("tr", {}, row.map(cell)) : row));
  const isWide = columns.length > 2;
  return el(
    "div.scroll",
    { role: "region", "aria-label": label },
    el(
      isWide ? "table.wide" : "table",
      {},
      el("thead", {}, el("tr", {}, head)),
      el("tbody", {}, body),
    ),
  );
}

/**
 * @param {string} summary
 * @param {[string, string | false][]} links Each with its address, if it leads anywhere.
 */
export function pager(summary, links) {
  /** The next page is read from its top. @param {Event} event */
  const onclick = (event) => {
    const own = /** @type {Element} */ (event.target).closest(".card");
    if (own && own.getBoundingClientRect().top < 0) own.scrollIntoView();
  };
  const shown = links.map(([name, to]) =>
    el("a.button", to ? { href: to, onclick } : { "aria-disabled": "true" }, name),
  );
  const isNeeded = links.some(([, to]) => to);
  return (
    isNeeded && el("nav.pager", { "aria-label": "Pages" }, el("span.quiet", {}, summary), shown)
  );
}

/** @param {Listing<unknown>} listing */
export function listingPager({ items, skipped, total, size: step }) {
  const shown = items.length ? `${count(skipped + 1)}–${count(skipped + items.length)}` : "None";
  const last = Math.floor((total - 1) / step) * step;
  return pager(`${shown} of ${count(total)}`, [
    ["Previous", skipped > 0 && varied({ skip: Math.max(0, skipped - step) || null })],
    ["Next", skipped + step < total && varied({ skip: skipped + step })],
    ["Last", skipped + step < total && varied({ skip: last })],
  ]);
}

/**
 * @param {string} label
 * @param {[string, string, boolean][]} links Each with its address, and whether it is the current one.
 */
export function tabs(label, links, kind = "tabs") {
  const link = links.map(([name, to, is]) =>
    el("a", { href: to, "aria-current": is && "page" }, name),
  );
  return el(`nav.${kind}`, { "aria-label": label }, link);
}

/**
 * @param {string} label
 * @param {import("./dom.js").Attributes} attributes
 */
export function field(label, attributes) {
  const input = el("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return el("label.field", {}, el("span", {}, label), input);
}

/**
 * @param {(values: Record<string, string>) => unknown} submit
 * @param {...Child} content
 */
export function form(submit, ...content) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const values = [...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))];
    submit(Object.fromEntries(values.map(([name, value]) => [name, String(value)])));
  };
  return el("form.controls", { onsubmit }, content);
}

/**
 * @param {string} path
 * @param {URLSearchParams} query
 */
export function filterForm(path, query) {
  return form(
    ({ filter }) => location.assign(href([path], { filter })),
    field("Name contains", { name: "filter", type: "search", value: query.get("filter") ?? "" }),
    el("button", {}, "Filter"),
  );
}

/** For a field that takes an offset. */
export const OFFSET = {
  inputmode: "numeric",
  pattern: "[0-9]{1,19}",
  title: "A whole number",
  size: 12,
};
