// The node at a glance.

import { get } from "../api.js";
import { el, svg } from "../dom.js";
import { count, counted, keeps, percent, sentence, size, span } from "../format.js";
import { href } from "../route.js";
import { badge, card, empty, faultBadge, heading, meter, stat, table } from "../widgets.js";
import { mirrorsCard } from "./mirrors.js";
import { quotasCard, throttleNotes } from "./quotas.js";
import { restorableCard } from "./restorable.js";

/** So many periods fill the chart. */
const PERIODS = 150;

/** @returns {Promise<Sheet>} */
export async function overviewPage() {
  const all = /** @type {Overview} */ (await get(["overview"]));
  const summary = [
    counted(all.topics, "topic"),
    counted(all.partitions, "partition"),
    `cluster ${all.cluster_id}`,
  ];
  const body = [
    heading([], `Node ${all.node}`, summary.join(" · ")),
    health(all),
    all.warnings.map((warning) => el("p.verdict", {}, badge("warn", "risk"), sentence(warning))),
    all.activity && el("div.columns", {}, throughput(all.activity), disk(all, all.activity)),
    all.mirrors.length > 0 && mirrorsCard(all.mirrors),
    card("Largest topics on this node", largest(all)),
    all.restorable && restorableCard(all.restorable),
    card("Nodes", nodes(all)),
    all.quota_count > 0 && quotasCard(all),
  ];
  return { title: "Overview", body, refresh: 2000, takes: [] };
}

/** @param {Overview} all */
function health({ alarms, problems, problem_count }) {
  if (alarms.length + problem_count === 0) {
    return el(
      "p.verdict",
      {},
      badge("good", "healthy"),
      "No partition is offline or behind, and none is damaged on this node.",
    );
  }
  const rows = problems.map((problem) => [
    faultBadge(problem),
    el(
      "a",
      { href: href(["topics", problem.topic, problem.partition]) },
      `${problem.topic}-${problem.partition}`,
    ),
    sentence(problem.text),
  ]);
  return card(
    "Needs attention",
    alarms.map((alarm) => el("p.verdict", {}, badge("bad", "node"), sentence(alarm))),
    rows.length > 0 &&
      el("div.short", {}, table("Problems", ["Fault", "~Partition", "~What it means"], rows)),
    problem_count > rows.length &&
      el("p.quiet", {}, `And ${count(problem_count - rows.length)} more.`),
  );
}

/** @param {Activity} activity */
function throughput({ written, sent, period_ms }) {
  const top = 2 ** Math.ceil(Math.log2(Math.max(1024, ...written, ...sent)));
  const periods = Math.min(PERIODS, Math.max(16, written.length));
  /** @param {number[]} rates */
  const points = (rates) =>
    rates.map((rate, n) => `${periods - rates.length + n},${100 - (100 * rate) / top}`).join(" ");
  const area = `${periods - written.length},100 ${points(written)} ${periods - 1},100`;
  const chart = svg(
    "svg.rates",
    {
      viewBox: `0 0 ${periods - 1} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Throughput",
    },
    svg("polygon.written", { points: area }),
    svg("polyline.sent", { points: points(sent) }),
    svg("polyline.written", { points: points(written) }),
  );
  return card(
    "Throughput",
    el(
      "dl.stats",
      {},
      stat("Written", [el("i.key.closed"), `${size(written.at(-1) ?? 0)}/s`]),
      stat("Sent", [el("i.key.reader"), `${size(sent.at(-1) ?? 0)}/s`]),
    ),
    el("div.axis", {}, el("span", {}, `${size(top)}/s`)),
    chart,
    el(
      "div.axis",
      {},
      el("span", {}, `${span((periods - 1) * period_ms)} ago`),
      el("span", {}, "now"),
    ),
  );
}

/**
 * @param {Overview} all
 * @param {Activity} activity
 */
function disk(all, { disk_bytes, free_bytes, filling, full_in_seconds, written }) {
  const allowed = all.bound - all.bytes;
  const dirs = all.data_dirs ?? [];
  const parts = /** @type {const} */ ([
    ["other", "Other files and reserved", Math.max(0, disk_bytes - free_bytes - all.bytes)],
    ["closed", "Segments", all.bytes],
    ["allowed", "Room to grow within retention.bytes", Math.min(allowed, free_bytes)],
  ]);
  const own = written.reduce((sum, rate) => sum + rate, 0) / written.length;
  const cause = own < (filling ?? 0) / 2 ? ", mostly by other files" : "";
  const forecast =
    filling === null
      ? stat("Full", "measuring…")
      : full_in_seconds === null || full_in_seconds > 3.2e8
        ? stat("Full", "not at this rate")
        : stat("Full in", span(1000 * full_in_seconds), `at ${size(filling)}/s${cause}`);
  const outlook = [
    allowed > free_bytes && "The retention.bytes of the topics allow more than the disk has free.",
    all.unbounded_topics > 0 &&
      `${counted(all.unbounded_topics, "topic has", "topics have")} no size limit.`,
  ];
  return card(
    "Disk",
    el("dl.stats", {}, stat("Free", size(free_bytes), `of ${size(disk_bytes)}`), forecast),
    el(
      "div.disk",
      { role: "img", "aria-label": `${percent(free_bytes / disk_bytes)} of the disk is free` },
      parts.map(
        ([kind, , bytes]) => bytes > 0 && el(`i.${kind}`, { "--share": bytes / disk_bytes }),
      ),
    ),
    el(
      "ul.legend",
      {},
      parts.map(([kind, name, bytes]) =>
        el("li", {}, el(`i.key.${kind}`), `${name}: ${size(bytes)}`),
      ),
    ),
    el(
      "p.quiet",
      {},
      outlook.filter(Boolean).join(" "),
      " The data is in ",
      dirs.length === 1 ? [el("code", {}, dirs[0]?.path), "."] : "these directories:",
    ),
    dirs.length > 1 && el("ul", {}, dirs.map(directory)),
  );
}

/** @param {NonNullable<Overview["data_dirs"]>[number]} dir */
function directory({ path, is_offline, is_full, disk }) {
  const room = disk ? `${size(disk.free_bytes)} of ${size(disk.bytes)} free` : "";
  return el("li", {}, el("code", {}, path), ": ", is_offline ? "offline" : is_full ? "full" : room);
}

/** @param {Overview} all */
function largest({ largest, topics, nodes, node }) {
  if (largest.length === 0 && topics > 0) {
    return empty("No topic has records here, or you lack describe-configs, which shows sizes.");
  }
  if (largest.length === 0) {
    const [address] = Object.values(nodes.find(({ id }) => id === node)?.listeners ?? {});
    return empty(
      el("p", {}, "No records yet. Point a Kafka client at this node, or try"),
      el("pre", {}, "echo hello | chiplog produce greetings", address && ` -b ${address}`),
      el(
        "p",
        {},
        "The ",
        el("a", { href: href(["sandbox"]) }, "sandbox"),
        " shows how a log works, and needs no data.",
      ),
    );
  }
  const rows = largest.map(({ name, usage }) => [
    el("a", { href: href(["topics", name]) }, name),
    size(usage?.bytes),
    keeps(usage),
    usage?.bound
      ? [
          meter(usage.bytes / usage.bound),
          `${percent(usage.bytes / usage.bound)} of ${size(usage.bound)}`,
        ]
      : "no size limit",
  ]);
  return table("Largest topics", ["~Topic", "#Size", "Keeps", "Share of retention limit"], rows);
}

/** @param {Overview} all */
function nodes(all) {
  const rows = all.nodes.map(
    ({ id, standing, rack, throttles, listeners, leads, replicas, disk }) => [
      [
        id,
        id === all.node && el("span.quiet", {}, " (this one)"),
        rack !== null && el("div.quiet", {}, `rack ${rack}`),
      ],
      [badge(standing === "live" ? "good" : "bad", standing), throttleNotes(throttles)],
      Object.entries(listeners).map(([name, at]) =>
        el("div", {}, el("code", {}, `${name}://${at}`)),
      ),
      count(leads),
      count(replicas),
      disk
        ? [
            `${size(disk.free_bytes)} of ${size(disk.bytes)} free`,
            meter(1 - disk.free_bytes / disk.bytes),
          ]
        : el("span.quiet", {}, all.data_dirs === null ? "hidden" : "does not answer"),
    ],
  );
  return table("Nodes", ["Node", "State", "Listeners", "#Leads", "#Replicas", "#Disk"], rows);
}
