// Shows the page that the address names, and keeps it current.

import { get, keepToken, Refusal } from "./api.js";
import { el, update, visible } from "./dom.js";
import { changesPage } from "./explorer/changes.js";
import { groupPage, groupsPage } from "./explorer/groups.js";
import { overviewPage } from "./explorer/overview.js";
import { partitionPage } from "./explorer/partition.js";
import { topicPage, topicsPage } from "./explorer/topics.js";
import { loginPage, logOut } from "./login.js";
import { currentRoute, href } from "./route.js";
import { sandboxPage } from "./sandbox/page.js";
import { empty, heading, notice, tabs } from "./widgets.js";

const RETRY_MS = 2000;
const SECTIONS = {
  "": "Overview",
  topics: "Topics",
  groups: "Groups",
  changes: "Changes",
  sandbox: "Sandbox",
};

const [top, main, footer] = document.body.children;
/** Counts the drawings that were begun. Only the latest is finished. */
let turn = 0;
let timer = 0;
/** @type {Session | undefined} */
let session;
/** @type {string | undefined} The path of the page that is shown. */
let shown;

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
async function sheetFor(route) {
  const [section, name, partition] = route.path;
  if (!section) return overviewPage();
  if (section === "topics" && partition) return partitionPage(route);
  if (section === "topics") return name ? topicPage(route) : topicsPage(route);
  if (section === "groups") return route.query.has("id") ? groupPage(route) : groupsPage(route);
  if (section === "changes") return changesPage(route);
  if (section === "sandbox") return sandboxPage(route);
  throw new Refusal(404, "there is no such page");
}

/**
 * @param {Refusal} refusal
 * @returns {Sheet}
 */
function refused({ status, message }) {
  const title = { 403: "Not allowed", 404: "Not found" }[status] ?? "Not available";
  const home = el("a", { href: href([]) }, "Go to the overview");
  const refresh = status === 0 || status >= 500 ? RETRY_MS : undefined;
  return { title, body: [heading([], title), empty(notice(message), home)], refresh };
}

async function draw(isAsked = true) {
  const [mine, route] = [++turn, currentRoute()];
  let path = route.path.join("/");
  clearTimeout(timer);
  let sheet, stale;
  try {
    if (!session?.admitted || (isAsked && session.proof !== "nothing"))
      session = await get(["session"]);
    const known = /** @type {Session} */ (session);
    if (!known.admitted) path = "?";
    sheet = known.admitted ? await sheetFor(route) : loginPage(known);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401 && session?.admitted) {
      session = undefined;
      return draw();
    }
    sheet = refused(error);
    // What was there is still worth reading while the broker restarts.
    if (sheet.refresh && shown === path && !isAsked)
      stale = `${error.message}, so this page is out of date`;
  }
  if (mine !== turn) return;
  update(footer, stale && notice(stale));
  if (!stale) present(route, path, sheet);
  if (sheet.refresh) timer = setTimeout(() => document.hidden || draw(false), sheet.refresh);
}

/**
 * @param {Route} route
 * @param {string} path
 * @param {Sheet} sheet
 */
function present(route, path, sheet) {
  const [isNew, isFirst] = [shown !== path, shown === undefined];
  shown = path;
  document.title = visible(`${sheet.title} · chiplog`);
  update(top, bar(route.path[0] ?? ""));
  if (isNew) main.replaceChildren();
  const focused = document.activeElement;
  update(main, sheet.body);
  const hasMoved = isNew && !isFirst;
  if (hasMoved) scrollTo(0, 0);
  if (hasMoved || !focused?.isConnected) main.querySelector("h1")?.focus({ preventScroll: true });
  dispatchEvent(new Event("drawn"));
}

/** @param {string} current */
function bar(current) {
  const links = Object.entries(SECTIONS).map(
    ([section, name]) =>
      /** @type {[string, string, boolean]} */ ([name, href([section]), section === current]),
  );
  const canLeave = session?.admitted && (session.proof === "password" || session.proof === "token");
  return [
    el("a.brand", { href: href([]) }, el("img", { src: "icon.svg", alt: "" }), "chiplog"),
    session?.admitted !== false && tabs("Sections", links, "sections"),
    el(
      "span.who",
      {},
      el("span.quiet", {}, session?.user ?? session?.version),
      canLeave && el("button", { onclick: logOut }, "Log out"),
    ),
  ];
}

/** The address that the broker prints has the token, which must not stay there to be shared. */
function arrive() {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", href([]));
  }
  return draw();
}

addEventListener("hashchange", arrive);
addEventListener("redraw", () => draw());
document.addEventListener("visibilitychange", () => document.hidden || draw(false));
await arrive();
