// What the pages of one partition have in common.

import { get, Refusal, whole } from "../api.js";
import { el } from "../dom.js";
import { counted, sentence, size } from "../format.js";
import { href } from "../route.js";
import { faultBadge, heading, notice, tabs } from "../widgets.js";
import { lookupView } from "./lookup.js";
import { recordsView } from "./records.js";
import { segmentView } from "./segment.js";
import { stripView } from "./strip.js";
import { replicaBadges } from "./topics.js";

/** @type {Record<string, string[]>} What each view understands in its address. */
const TAKES = {
  "": ["from", "groups", "spans"],
  segments: ["from", "before", "batch", "as"],
  records: ["from", "before", "time", "last", "tail", "as"],
  trace: ["offset", "time"],
};

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function partitionPage({ path: [section, topic, index, tab = "", ...rest], query }) {
  const base = tab === "segments" ? rest.shift() : undefined;
  if (rest.length > 0) throw new Refusal(404, `there is no page “${rest[0]}” below ${tab}`);
  whole("the partition", index, 9);
  whole("the segment", base);
  ["from", "before", "offset", "batch", "spans"].forEach((name) => whole(name, query.get(name)));
  const places = ["from", "before", "time", "last", "tail"].filter((name) => query.get(name));
  if (tab === "records" && places.length > 1)
    throw new Refusal(400, `the address has both “${places[0]}” and “${places[1]}”; give only one`);
  const path = [section, topic, index];
  const partition = /** @type {Partition} */ (await get(path));
  const [place, title] = [{ topic, partition, path, query }, `${topic}-${partition.index}`];
  const { bytes, segments, epoch, troubles, replicas, node, here, tier } = partition;
  const summary = [
    bytes !== null && `${size(bytes)} in ${counted(segments ?? 0, "segment")} · `,
    tier && `${counted(tier.upload_lag, "record")} not uploaded yet · `,
    `leader epoch ${epoch} · ${replicas.length > 1 ? "replicas" : "replica"} `,
    replicaBadges(partition),
    node !== null && (replicas.length > 1 || !here) && ` · showing the files of node ${node}`,
  ];
  const isBehind = replicas.some((replica) => replica.node === node && !replica.in_sync);
  const body = [
    heading(
      [
        ["Topics", href([section])],
        [topic, href([section, topic])],
      ],
      title,
      summary,
    ),
    el(
      "div",
      {},
      troubles.map((trouble) => el("p.verdict", {}, faultBadge(trouble), sentence(trouble.text))),
      isBehind && notice(`the replica on node ${node} is not in sync, so it may lack records`),
    ),
    tabs("Views of the partition", [
      ["Segments", href(path), tab === "" || tab === "segments"],
      ["Records", href([...path, "records"]), tab === "records"],
      ["Lookup trace", href([...path, "trace"]), tab === "trace"],
    ]),
    await view(place, tab, base),
  ];
  return {
    title,
    body,
    refresh: query.has("tail") ? 1000 : tab ? 5000 : 2000,
    takes: TAKES[tab],
    subject: partition.topic_id,
  };
}

/**
 * @param {Place} place
 * @param {string} tab
 * @param {string | undefined} base
 */
function view(place, tab, base) {
  if (tab === "") return stripView(place);
  if (tab === "segments" && base) return segmentView(place, base);
  if (tab === "records") return recordsView(place);
  if (tab === "trace") return lookupView(place);
  throw new Refusal(404, `there is no page “${tab}” of a partition`);
}
