// Addresses. All that a page shows follows from what comes after the `#`.

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return {
    path: path.split("/").filter(Boolean).map(decode),
    query: new URLSearchParams(query.join("?")),
  };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/**
 * Values that are missing or empty are left out.
 * @param {(string | number)[]} path
 * @param {Query} query
 */
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return `/${path.map(encodeURIComponent).join("/")}${given.length ? `?${search}` : ""}`;
}

/**
 * @param {(string | number)[]} path
 * @param {Query} query
 */
export function href(path, query = {}) {
  return `#${address(path, query)}`;
}

/**
 * This page with other values.
 * @param {Query} changes
 */
export function varied(changes) {
  const { path, query } = currentRoute();
  return href(path, { ...Object.fromEntries(query), ...changes });
}

/** Has the page drawn again now. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/** The same, for news that the visitor has not asked for. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
}
