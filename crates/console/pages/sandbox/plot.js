// What a denser index buys, for each pattern of lookups.

import { el, svg } from "../dom.js";
import { size } from "../format.js";
import { empty, table } from "../widgets.js";
import { act } from "./driver.js";

const PATTERNS = { sequential: "Sequential", random: "Random", tail: "Tail" };
const [WIDEST, HEIGHT, LEFT, BOTTOM, EDGE] = [480, 280, 64, 44, 14];
/** What the page and the card take of the window's width. */
const MARGINS = 48;

/** @param {Picture} picture */
export function plot({ curves }) {
  const buttons = Object.entries(PATTERNS).map(([pattern, name]) =>
    el(
      "button",
      { onclick: () => act({ do: "measure", pattern }) },
      el(`i.key.${pattern}`),
      `Run ${name.toLowerCase()} lookups`,
    ),
  );
  const measured = Object.entries(PATTERNS).flatMap(([pattern, name]) =>
    curves[pattern] ? [{ pattern, name, ...curves[pattern] }] : [],
  );
  if (measured.length === 0) {
    return [
      el("div.controls", {}, buttons),
      empty("A denser index is larger, and leaves less to scan. Run a pattern to see by how much."),
    ];
  }
  const [{ points, lookups, log_bytes }] = measured;
  const rows = points.map(({ interval, index_bytes }, place) => [
    size(interval),
    size(index_bytes),
    ...measured.map((curve) => [
      size(curve.points[place].scanned),
      el("span.quiet", {}, ` / ${curve.points[place].probes.toFixed(1)}`),
    ]),
  ]);
  return [
    el("div.controls", {}, buttons),
    el(
      "div.columns",
      {},
      chart(measured),
      table(
        "Measurements",
        ["#Interval", "#Index", ...measured.map(({ name }) => `#${name}`)],
        rows,
      ),
    ),
    el(
      "p.quiet",
      {},
      `The mean bytes scanned and index probes of ${lookups} lookups, in a segment of ${size(log_bytes)} that is written with your batch size and codec for each index interval. `,
      "A reader at the tail mostly needs no lookup, because the log remembers where its latest batches begin.",
    ),
  ];
}

/** @param {(Curve & {pattern: string})[]} curves */
function chart(curves) {
  // Scaling the drawing down would shrink its text.
  const width = Math.min(WIDEST, document.documentElement.clientWidth - MARGINS);
  const all = curves.flatMap(({ points }) => points);
  const top = (/** @type {number[]} */ values) => roundUp(Math.max(1024, ...values));
  const [right, up] = [
    top(all.map((point) => point.index_bytes)),
    top(all.map((point) => point.scanned)),
  ];
  const x = (/** @type {number} */ bytes) => LEFT + ((width - LEFT - 2 * EDGE) * bytes) / right;
  const y = (/** @type {number} */ bytes) =>
    HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - 2 * EDGE) * bytes) / up;
  const grid = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line", { x1: LEFT, x2: x(right), y1: y(share * up), y2: y(share * up) }),
    svg("text", { x: LEFT - 8, y: y(share * up) + 4, "text-anchor": "end" }, size(share * up)),
    svg(
      "text",
      { x: x(share * right), y: y(0) + 18, "text-anchor": "middle" },
      size(share * right),
    ),
  ]);
  const lines = curves.map(({ pattern, points }) =>
    svg(
      `g.${pattern}`,
      {},
      svg("polyline", {
        points: points.map((point) => `${x(point.index_bytes)},${y(point.scanned)}`).join(" "),
      }),
      points.map((point) =>
        svg(
          "circle",
          { cx: x(point.index_bytes), cy: y(point.scanned), r: 3.5 },
          svg("title", {}, `An entry every ${size(point.interval)}`),
        ),
      ),
    ),
  );
  return svg(
    "svg.plot",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      role: "img",
      "aria-label": "Bytes scanned against index size; the table has the figures",
    },
    grid,
    svg("text", { x: 0, y: 12 }, "Bytes scanned in a lookup"),
    svg("text", { x: x(right / 2), y: HEIGHT - 4, "text-anchor": "middle" }, "Size of the index"),
    lines,
  );
}

/**
 * To a size whose quarters are round too.
 * @param {number} bytes
 */
function roundUp(bytes) {
  const step = 2 ** Math.floor(Math.log2(bytes) - 1);
  return step * Math.ceil(bytes / step);
}
