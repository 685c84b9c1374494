// The list of topics, and one topic's partitions.

import { get, whole } from "../api.js";
import { el } from "../dom.js";
import { count, counted, keeps, offsets, size } from "../format.js";
import { href } from "../route.js";
import {
  badge,
  card,
  empty,
  faultBadge,
  filterForm,
  heading,
  listingPager,
  meter,
  stat,
  table,
} from "../widgets.js";
import { rates } from "./rates.js";
import { SEARCH_NAMES, searchCard } from "./search.js";

const FRESH_MS = 1000;

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function topicsPage({ query }) {
  const filter = query.get("filter");
  const topics = /** @type {Listing<Topic>} */ (
    await get(["topics"], { filter, skip: whole("skip", query.get("skip")) })
  );
  const rows = topics.items.map(({ name, internal, partitions, replicas, troubled, usage }) => [
    [el("a", { href: href(["topics", name]) }, name), internal && badge("plain", "internal")],
    count(partitions),
    count(replicas),
    count(usage?.segments || null),
    usage?.segments === 0 ? el("span.quiet", {}, "on other nodes") : size(usage?.bytes),
    keeps(usage),
    troubled
      ? badge("warn", `${counted(troubled, "partition")} in trouble`)
      : badge("good", "healthy"),
  ]);
  const columns = ["~Topic", "#Partitions", "#Replicas", "#Segments", "#Size", "Keeps", "State"];
  const none =
    topics.total > 0
      ? "The list has ended before this page."
      : filter
        ? "No topic name matches the filter."
        : "There is no topic to show. A producer's first record creates one.";
  const body = [
    heading([], "Topics", "Segments and sizes are those on this node."),
    card(
      "",
      filterForm("topics", query),
      rows.length ? table("Topics", columns, rows) : empty(none),
      listingPager(topics),
    ),
  ];
  return { title: "Topics", body, refresh: 3000, takes: ["filter", "skip"] };
}

/** @type {{asked: string, at: number, detail: TopicDetail} | undefined} */
let latest;

/**
 * A search draws the page several times a second, which must not ask every node each time.
 * @param {string[]} path
 * @param {URLSearchParams} query
 */
async function describe(path, query) {
  const skip = whole("skip", query.get("skip"));
  const asked = href(path, { skip });
  if (latest?.asked !== asked || performance.now() - latest.at > FRESH_MS)
    latest = { asked, detail: await get(path, { skip }), at: performance.now() };
  return latest;
}

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function topicPage({ path, query }) {
  const { detail, at } = await describe(path, query);
  const [{ topic, configs, partitions }, traffic] = [detail, rates(detail, at)];
  const { name, usage } = topic;
  const largest = Math.max(...partitions.items.map(({ bytes }) => bytes ?? 0));
  const rows = partitions.items.map((partition) => {
    const { index, ends, bytes, troubles } = partition;
    return [
      el("a", { href: href([...path, index]) }, `${name}-${index}`),
      replicaBadges(partition),
      ends
        ? offsets(ends.start, ends.end - 1)
        : partition.node === null
          ? "no replica answers"
          : "none",
      count(partition.segments),
      [size(bytes), bytes !== null && meter(bytes / largest)],
      troubles.length ? troubles.map(faultBadge) : badge("good", "healthy"),
    ];
  });
  const set = Object.entries(configs ?? {}).map((pair) => pair.map((text) => el("code", {}, text)));
  const body = [
    heading(
      [["Topics", href(["topics"])]],
      name,
      `${counted(topic.partitions, "partition")} · ${counted(topic.replicas, "replica")} of each`,
    ),
    card(
      "",
      el("dl.stats", {}, traffic.stats, usage && storage(usage)),
      traffic.notices,
      !usage &&
        el(
          "p.quiet",
          {},
          "Its sizes and configs are hidden, because you may not describe its configs.",
        ),
    ),
    await searchCard(detail, query),
    card(
      "Partitions",
      table(
        "Partitions",
        ["~Partition", "Replicas", "Offsets", "#Segments", "#Size", "State"],
        rows,
      ),
      listingPager(partitions),
    ),
    set.length > 0 && card("Configs set on this topic", table("Configs", ["Config", "Value"], set)),
  ];
  return { title: name, body, refresh: 2000, takes: ["skip", ...SEARCH_NAMES], subject: topic.id };
}

/** @param {Usage} usage */
function storage(usage) {
  return [
    stat(
      "On this node",
      size(usage.bytes),
      usage.bound !== null && `of ${size(usage.bound)} at most`,
    ),
    stat("Keeps", keeps(usage)),
    stat("Segments here", count(usage.segments), `of up to ${size(usage.segment_bytes)}`),
  ];
}

/** @param {Partition} partition */
export function replicaBadges({ replicas, leader }) {
  return replicas.map(({ node, in_sync }) =>
    node === leader
      ? badge("lead", `node ${node} leads`)
      : in_sync
        ? badge("plain", node)
        : badge("warn", `${node} behind`),
  );
}
