// The walkthrough: one step at a time, and pointing at what the step has done.

import { el } from "../dom.js";
import { href, redraw } from "../route.js";
import { inTurn, state } from "./driver.js";
import { prepare, STEPS } from "./steps.js";

const WORDS = {
  Linger: "How long a producer waits for more records before it sends a batch.",
  "Page cache": "The memory in which the system keeps files. A power cut empties it.",
  Sync: "Waiting until what was written is on the disk, and not only in the page cache.",
  "Durable end": "Every record before this offset is on the disk.",
  "High watermark": "Every record before this offset is safe enough for consumers to read.",
  Lag: "How many offsets a consumer has still to read.",
  CRC: "A checksum of each batch, by which a damaged or half-written one is known.",
};
const STEP = "chiplog-step";

/**
 * The step whose work is on the stage, and the number of the note with which that work ended.
 * @type {{step: Parameters<typeof run>[0], note?: number} | undefined}
 */
let showing;
/** Whether the next drawing has to bring the marks into view. */
let mustScroll = false;

function currentStep() {
  const kept = Number(sessionStorage.getItem(STEP));
  return kept in STEPS ? kept : 0;
}

/** @param {number} place */
function goTo(place) {
  showing = undefined;
  sessionStorage.setItem(STEP, String(Math.max(0, place) % STEPS.length));
  document.querySelector("main .walkthrough")?.scrollIntoView({ block: "nearest" });
  redraw();
}

/**
 * @param {Pick<import("./steps.js").Step, "plans" | "marks" | "says" | "invites">} step
 * @param {typeof prepare} first
 */
async function run(step, first = prepare) {
  Object.assign(state, { isProducing: false, isFollowing: false });
  /** @type {NonNullable<typeof showing>} */
  const own = { step };
  /** @type {(plan: (typeof step.plans)[0]) => (typeof step.plans)[0]} */
  const watched = (plan) => (picture) => {
    [showing, mustScroll] = [own, true];
    return plan(picture);
  };
  const isDone = await inTurn(first, ...step.plans.map(watched));
  if (isDone) [own.note, mustScroll] = [state.picture?.notes[0]?.[0] ?? 0, true];
  else showing = undefined;
  redraw();
}

/**
 * Does what a step invites to, and shows what came of it.
 * @param {Action} action
 */
function follow(action) {
  const marks = ".segment:not(.active) .gone";
  return run({ plans: [() => [action]], marks }, () => []);
}

export function walkthrough() {
  const current = currentStep();
  const { title, text, show } = STEPS[current];
  const isLast = current === STEPS.length - 1;
  const onclick = () => run(STEPS[current]);
  const explorer = el("a", { href: href(["topics"]) }, "your own topics");
  const words = Object.entries(WORDS).map(([word, meaning]) =>
    el("li", {}, el("b", {}, `${word}. `), meaning),
  );
  return el(
    "section.card.walkthrough",
    { "aria-label": "Walkthrough" },
    el(
      "div",
      { "aria-live": "polite" },
      el("h2", {}, el("span.quiet", {}, `${current + 1} of ${STEPS.length}`), title),
      el("p", {}, text),
      isLast &&
        el(
          "p",
          {},
          "That is all of it. Change the settings, plot the index below, or see ",
          explorer,
          ".",
        ),
    ),
    el(
      "div.controls",
      {},
      el("button.primary", { onclick }, show),
      el(
        "button",
        { onclick: () => goTo(current - 1), "aria-disabled": current === 0 && "true" },
        "Back",
      ),
      el("button", { onclick: () => goTo(current + 1) }, isLast ? "From the top" : "Next"),
    ),
    el("details", {}, el("summary", {}, "Other words on this page"), el("ul", {}, words)),
  );
}

/**
 * What the step has done. On a small screen, the step's own card is out of sight by then.
 * @param {Picture} picture
 */
export function outcome(picture) {
  const [number, text] = picture.notes[0] ?? [0, ""];
  // The visitor has gone on to something else.
  if (showing?.note !== undefined && showing.note !== number) showing = undefined;
  const isLast = currentStep() === STEPS.length - 1;
  const close = () => goTo(currentStep() + (isLast ? 0 : 1));
  if (showing?.note === undefined) return false;
  const { says, invites } = showing.step;
  return el(
    "div.outcome",
    {},
    el("p", {}, says?.(picture) ?? text),
    invites && el("button", { onclick: () => follow(invites[1]) }, invites[0]),
    el("button", { onclick: close }, isLast ? "Done" : "Next step"),
  );
}

addEventListener("drawn", () => {
  const marked = showing ? [...document.querySelectorAll(`main :is(${showing.step.marks})`)] : [];
  marked.forEach((element) => element.toggleAttribute("data-marked", true));
  if (mustScroll)
    [marked[0], marked.at(-1)].forEach((end) => end?.scrollIntoView({ block: "nearest" }));
  mustScroll &&= showing?.note === undefined;
});
