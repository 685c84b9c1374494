// Shows the page that the address names, and keeps it current.

import { get, overdue, Refusal, tryToken } from "./api.js";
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
/** @type {string | undefined} The user whose data the modules may have kept. */
let owner;
/** @type {string | undefined} The path of the page that is shown. */
let shown;
/** @type {string | undefined} The id of the topic that the page showed first. */
let subject;
/** @type {string | undefined} Why the page could not be brought up to date. */
let stale;
/** @type {string | undefined} What was wrong with the link by which the visitor came. */
let badLink;

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
async function sheetFor(route) {
  const [section, name, partition] = route.path;
  if (!section) return overviewPage();
  if (section === "topics" && partition) return partitionPage(route);
  if (section === "topics") return name ? topicPage(route) : topicsPage(route);
  if (name) throw new Refusal(404, `there is no page “${name}” below ${section}`);
  if (section === "groups") return route.query.has("id") ? groupPage(route) : groupsPage(route);
  if (section === "changes") return changesPage(route);
  if (section === "sandbox") return sandboxPage(route);
  throw new Refusal(404, `there is no page “${section}”`);
}

/**
 * @param {Refusal} refusal
 * @returns {Sheet}
 */
function refused({ status, message }) {
  const title =
    { 400: "Not understood", 403: "Not allowed", 404: "Not found" }[status] ?? "Not available";
  const home = el("a", { href: href([]) }, "Go to the overview");
  // A topic may be created, and a right may be granted.
  return { title, body: [heading([], title), empty(notice(message), home)], refresh: RETRY_MS };
}

async function draw(isAsked = true) {
  const [mine, route] = [++turn, currentRoute()];
  let path = route.path.join("/");
  clearTimeout(timer);
  let sheet, failure;
  try {
    if (!session?.admitted || (isAsked && session.proof !== "nothing"))
      session = await get(["session"]);
    const known = /** @type {Session} */ (session);
    if (!known.admitted) path = "?";
    else if ((owner ??= String(known.user)) !== String(known.user)) return location.reload();
    sheet = known.admitted ? await sheetFor(route) : loginPage(known);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401 && session?.admitted) {
      session = undefined;
      return draw();
    }
    sheet = refused(error);
    // What was there is still worth reading while the broker restarts.
    const isPassing = error.status === 0 || error.status >= 500;
    if (isPassing && shown === path && !isAsked) failure = error.message;
  }
  if (mine !== turn) return;
  stale = failure;
  showStaleness();
  if (!stale) present(route, path, sheet);
  if (sheet.refresh) timer = setTimeout(() => document.hidden || draw(false), sheet.refresh);
}

function showStaleness() {
  const reason = stale ?? (overdue.size > 0 && "the broker is slow to answer");
  update(footer, reason && notice(`${reason}, so this page is out of date`));
}

/**
 * What the visitor must know before reading the page.
 * @param {Route} route
 * @param {Sheet} sheet
 */
function cautions({ query }, { takes, subject: now }) {
  const unknown = [...new Set(query.keys())].filter((name) => takes?.includes(name) === false);
  const all = [
    badLink,
    now && now !== subject && "the topic was deleted and created again, and this is the new one",
    ...unknown.map((name) => `this page does not know “${name}” in its address, and ignores it`),
  ];
  return el(
    "div.cautions",
    {},
    all.map((text) => (text ? notice(text) : null)),
  );
}

/**
 * @param {Route} route
 * @param {string} path
 * @param {Sheet} sheet
 */
function present(route, path, sheet) {
  const [isNew, isFirst] = [shown !== path, shown === undefined];
  shown = path;
  subject = isNew ? sheet.subject : (subject ?? sheet.subject);
  document.title = visible(`${sheet.title} · chiplog`);
  update(top, bar(route.path[0] ?? ""));
  if (isNew) main.replaceChildren();
  const focused = document.activeElement;
  update(main, [cautions(route, sheet), sheet.body]);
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
async function arrive() {
  badLink = undefined;
  if (location.hash.startsWith("#token=")) {
    const token = location.hash.slice("#token=".length);
    history.replaceState(null, "", href([]));
    await tryToken(token).catch((error) => {
      badLink = `the token in this link was not used: ${error.message}`;
    });
  }
  return draw();
}

addEventListener("overdue", showStaleness);
addEventListener("hashchange", arrive);
addEventListener("redraw", () => draw());
addEventListener("refresh", () => draw(false));
document.addEventListener("visibilitychange", () => document.hidden || draw(false));
await arrive();
