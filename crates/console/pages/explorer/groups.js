// Consumer groups, and how far each is behind.

import { get, whole } from "../api.js";
import { el } from "../dom.js";
import { count, counted } from "../format.js";
import { href, varied } from "../route.js";
import {
  badge,
  card,
  empty,
  filterForm,
  heading,
  listingPager,
  meter,
  notice,
  pager,
  stat,
  table,
} from "../widgets.js";

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function groupsPage({ query }) {
  const [filter, from] = [query.get("filter"), query.get("from")];
  const { groups, next, partial } = /** @type {GroupPage} */ (
    await get(["groups"], { filter, from })
  );
  const greatest = Math.max(...groups.map(({ lag }) => lag ?? 0));
  const rows = groups.map(({ id, state, members, topics, topic_count, lag, uncommitted }) => [
    el("a", { href: id ? href(["groups"], { id }) : "#/groups?id=" }, id || "(no name)"),
    stateBadge(state),
    count(members),
    [
      topics.map((name, place) => [
        place > 0 && ", ",
        el("a", { href: href(["topics", name]) }, name),
      ]),
      topic_count > topics.length && ` and ${count(topic_count - topics.length)} more`,
    ],
    [
      total(lag, uncommitted),
      uncommitted > 0 && badge("warn", "incomplete"),
      meter((lag ?? 0) / greatest),
    ],
  ]);
  const none = filter
    ? "No group name matches the filter."
    : "There is no group to show. One appears when a consumer joins it or commits an offset.";
  const body = [
    heading(
      [],
      "Groups",
      "Lag is the distance from a group's committed offset to the high watermark.",
    ),
    card(
      "",
      filterForm("groups", query),
      rows.length
        ? table("Groups", ["~Group", "State", "#Members", "~Topics", "#Lag"], rows)
        : empty(none),
      partial && notice("a coordinator did not answer, so groups may be missing"),
      pager("", [
        ["First", from !== null && varied({ from: null })],
        ["Next", next !== null && varied({ from: next })],
      ]),
    ),
  ];
  return { title: "Groups", body, refresh: 3000 };
}

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function groupPage({ query }) {
  const { group, positions } = /** @type {GroupDetail} */ (
    await get(["group"], { id: query.get("id"), skip: whole(query.get("skip")) })
  );
  const greatest = Math.max(...positions.items.map(({ lag }) => lag ?? 0));
  const rows = positions.items.map(({ topic, partition, offset, end, lag }) => [
    el("a", { href: href(["topics", topic, partition]) }, `${topic}-${partition}`),
    offset === null
      ? badge("warn", "no commit")
      : el(
          "a",
          { href: href(["topics", topic, partition, "records"], { from: Math.max(0, offset) }) },
          offset,
        ),
    [end ?? "–", (offset ?? 0) > (end ?? Infinity) && badge("warn", "the commit is past the end")],
    [count(lag), meter((lag ?? 0) / greatest)],
  ]);
  const missing = counted(group.uncommitted, "partition has", "partitions have");
  const body = [
    heading([["Groups", href(["groups"])]], group.id || "(no name)"),
    card(
      "",
      el(
        "dl.stats",
        {},
        stat("Lag", total(group.lag, group.uncommitted)),
        stat("Members", count(group.members)),
        stat("State", group.state),
      ),
      group.uncommitted > 0 && notice(`the lag is incomplete: ${missing} no commit`),
    ),
    card(
      "Committed offsets",
      rows.length
        ? table("Offsets", ["~Partition", "#Committed", "#High watermark", "#Lag"], rows)
        : empty("The group has no committed offsets."),
      listingPager(positions),
    ),
  ];
  return { title: group.id, body, refresh: 2000 };
}

/**
 * @param {number | null} lag
 * @param {number} uncommitted The partitions that it leaves out.
 */
function total(lag, uncommitted) {
  return lag !== null && uncommitted > 0 ? `≥ ${count(lag)}` : count(lag);
}

/** @param {string} state */
function stateBadge(state) {
  return badge({ Stable: "good", Empty: "plain" }[state] ?? "warn", state);
}
