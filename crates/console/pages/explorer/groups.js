// Consumer groups and share groups, and how far each is behind.

import { get, optional, Refusal, whole } from "../api.js";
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
import { inFlightCard } from "./in-flight.js";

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
  const rows = groups.map(({ id, state, members, topics, topic_count, lag, ...rest }) => [
    el("a", { href: id ? href(["groups"], { id }) : "#/groups?id=" }, id || "(no name)"),
    [stateBadge(state), rest.is_share_group && badge("plain", "share group")],
    count(members),
    [
      topics.map((name, place) => [
        place > 0 && ", ",
        el("a", { href: href(["topics", name]) }, name),
      ]),
      topic_count > topics.length && ` and ${count(topic_count - topics.length)} more`,
      rest.has_hidden_topics && badge("plain", "some are hidden"),
    ],
    [
      total(lag, rest),
      rest.uncommitted > 0 && badge("warn", "incomplete"),
      lostBadge(rest.lost),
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
      "Lag is the distance from a group's committed offset to the high watermark. Transaction markers count too.",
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
  return { title: "Groups", body, refresh: 3000, takes: ["filter", "from"] };
}

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function groupPage({ query }) {
  const { group, positions, in_flight } = /** @type {GroupDetail} */ (
    await get(["group"], { id: query.get("id"), skip: whole("skip", query.get("skip")) })
  );
  const greatest = Math.max(...positions.items.map(({ lag }) => lag ?? 0));
  const markers = await Promise.all(positions.items.map(hasOnlyMarkersLeft));
  const rows = positions.items.map(({ topic, partition, offset, end, lag, lost }, place) => [
    el("a", { href: href(["topics", topic, partition]) }, `${topic}-${partition}`),
    offset === null
      ? badge("warn", "no commit")
      : el(
          "a",
          { href: href(["topics", topic, partition, "records"], { from: Math.max(0, offset) }) },
          offset,
        ),
    [end ?? "–", (offset ?? 0) > (end ?? Infinity) && badge("warn", "the commit is past the end")],
    [
      count(lag),
      lostBadge(lost),
      markers[place] && badge("plain", "only a transaction marker remains"),
      meter((lag ?? 0) / greatest),
    ],
  ]);
  const offsetColumn = group.is_share_group ? "#Start offset" : "#Committed";
  const missing = counted(group.uncommitted, "partition has", "partitions have");
  const body = [
    heading([["Groups", href(["groups"])]], group.id || "(no name)"),
    card(
      "",
      el(
        "dl.stats",
        {},
        stat("Lag", total(group.lag, group)),
        stat("Members", count(group.members)),
        stat("State", group.state),
      ),
      group.uncommitted > 0 && notice(`the lag is incomplete: ${missing} no commit`),
      group.lost > 0 &&
        notice(
          `the lag includes ${counted(group.lost, "offset")} that the group cannot read any more: they were deleted first`,
        ),
      group.has_hidden_topics &&
        notice("some of this group's topics are hidden, because you may not describe them"),
    ),
    group.is_share_group && inFlightCard(in_flight),
    card(
      group.is_share_group ? "Start offsets" : "Committed offsets",
      rows.length
        ? table("Offsets", ["~Partition", offsetColumn, "#High watermark", "#Lag"], rows)
        : empty(
            group.has_hidden_topics
              ? "All of its offsets are hidden."
              : "The group has no committed offsets.",
          ),
      listingPager(positions),
    ),
  ];
  return { title: group.id, body, refresh: 2000, takes: ["id", "skip"] };
}

/**
 * A consumer commits the offset after its last record, and so never that after a marker. Only a user
 * who may read the topic is told.
 * @param {GroupDetail["positions"]["items"][0]} position
 */
async function hasOnlyMarkersLeft({ topic, partition, offset, lag }) {
  if (lag !== 1) return false;
  const asked = get(["topics", topic, partition, "records"], { from: offset, count: 1 });
  const page = await optional(/** @type {Promise<RecordPage>} */ (asked));
  return !(page instanceof Refusal) && /^(commit|abort)$/.test(page.records[0]?.transaction ?? "");
}

/** @param {number} lost */
function lostBadge(lost) {
  return lost > 0 && badge("bad", `${count(lost)} deleted unread`);
}

/**
 * @param {number | null} lag
 * @param {Pick<Group, "uncommitted" | "has_hidden_topics">} group What the lag leaves out.
 */
function total(lag, { uncommitted, has_hidden_topics }) {
  return lag !== null && (uncommitted > 0 || has_hidden_topics) ? `≥ ${count(lag)}` : count(lag);
}

/** @param {string} state */
function stateBadge(state) {
  return badge({ Stable: "good", Empty: "plain" }[state] ?? "warn", state);
}
