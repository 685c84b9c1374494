// Who changed what, as far as this node was asked to do it.

import { get, whole } from "../api.js";
import { el } from "../dom.js";
import { time } from "../format.js";
import { badge, card, empty, heading, listingPager, table } from "../widgets.js";

const COLUMNS = ["Time (UTC)", "~Change", "~Before", "~After", "~By"];

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function changesPage({ query }) {
  const changes = /** @type {Listing<Change>} */ (
    await get(["changes"], { skip: whole(query.get("skip")) })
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
      "The latest changes that clients have made through this node since it started. " +
        "Other nodes have their own, and the logs of the nodes have all of them.",
    ),
    card(
      "",
      rows.length
        ? table("Changes", COLUMNS, rows)
        : empty("No client has changed anything through this node since it started."),
      listingPager(changes),
    ),
  ];
  return { title: "Changes", body, refresh: 3000 };
}
