// Who changed what.

import { get, whole } from "../api.js";
import { el } from "../dom.js";
import { time } from "../format.js";
import { badge, card, empty, heading, listingPager, notice, table } from "../widgets.js";

const COLUMNS = ["Time (UTC)", "~Change", "~Before", "~After", "~By"];

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function changesPage({ query }) {
  const changes = /** @type {Listing<Change> & { silent: number[] }} */ (
    await get(["changes"], { skip: whole("skip", query.get("skip")) })
  );
  const rows = changes.items.map((change) => [
    time(change.time),
    [
      `${change.action} `,
      el("b", {}, change.resource),
      !change.is_confirmed && badge("warn", "not confirmed"),
    ],
    change.before || "–",
    change.after || "–",
    [change.principal, el("div.quiet", {}, `${change.address} ${change.client_id}`)],
  ]);
  const body = [
    heading(
      [],
      "Changes",
      "The latest changes that clients have made. Each node remembers those that it has " +
        "received since it started, and its log has all of them.",
    ),
    card(
      "",
      rows.length
        ? table("Changes", COLUMNS, rows)
        : empty("No client has changed anything since the nodes started."),
      changes.silent.map((node) =>
        notice(`node ${node} did not answer, so changes may be missing`),
      ),
      listingPager(changes),
    ),
  ];
  return { title: "Changes", body, refresh: 3000, takes: ["skip"] };
}
