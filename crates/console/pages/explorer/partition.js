// What the pages of one partition have in common.

import { get, Refusal, whole } from "../api.js";
import { el } from "../dom.js";
import { counted, sentence, size } from "../format.js";
import { href } from "../route.js";
import { faultBadge, heading, tabs } from "../widgets.js";
import { lookupView } from "./lookup.js";
import { recordsView } from "./records.js";
import { segmentView } from "./segment.js";
import { stripView } from "./strip.js";
import { replicaBadges } from "./topics.js";

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function partitionPage({ path: [section, topic, index, tab = "", base], query }) {
  whole(index, 9);
  [base, query.get("from"), query.get("offset")].forEach((text) => whole(text));
  const path = [section, topic, index];
  const partition = /** @type {Partition} */ (await get(path));
  const [place, title] = [{ topic, partition, path, query }, `${topic}-${partition.index}`];
  const { bytes, segments, epoch, troubles } = partition;
  const summary = [
    bytes !== null && `${size(bytes)} in ${counted(segments ?? 0, "segment")} · `,
    `leader epoch ${epoch} · on ${partition.replicas.length > 1 ? "nodes" : "node"} `,
    replicaBadges(partition),
  ];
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
    refresh: { records: query.has("tail") ? 1000 : 0, trace: 0, segments: 0 }[tab] ?? 2000,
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
  throw new Refusal(404, "there is no such page");
}
