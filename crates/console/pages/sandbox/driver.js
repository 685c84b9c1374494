// Keeps this tab's sandbox going: sends what is done to it in order, and makes its clock tick.

import { Refusal, send } from "../api.js";
import { currentRoute, href, redraw } from "../route.js";

const TICK_MS = 400;
const ID = "chiplog-sandbox";
const ENDED =
  "the broker has restarted, or has ended your sandbox to make room for others. A new, empty sandbox was started";

export const state = {
  /** @type {Picture | undefined} */
  picture: undefined,
  /** The records that each tick produces, while that is on. */
  rate: 3,
  isProducing: false,
  isFollowing: false,
  /** @type {string[]} Why the last action was not done, or not all of it. */
  failures: [],
};

/** @type {Promise<unknown>} */
let queue = Promise.resolve();
let timer = 0;
/** The address as this module wrote it last. Any other is the visitor's. */
let written = "";

/**
 * Finds the sandbox again or makes one, with the settings that the address gives.
 * @param {URLSearchParams} query
 */
export async function attach(query) {
  if (!state.picture) state.picture = (await exchange([])).picture;
  if (location.hash !== written && query.size > 0) {
    written = location.hash;
    const earlier = state.failures.filter((reason) => reason === ENDED);
    await perform([withSettings(Object.fromEntries(query))]);
    state.failures = [...new Set([...earlier, ...state.failures])];
  }
  if (currentRoute().path[0] === "sandbox") {
    history.replaceState(null, "", href(["sandbox"], state.picture.settings));
    written = location.hash;
  }
  keepTicking();
  return state.picture;
}

/** @param {...Action} actions */
export function act(...actions) {
  return inTurn(() => actions);
}

/**
 * @param {Settings} settings Those to change.
 * @returns {Action}
 */
export function withSettings(settings) {
  return { do: "configure", settings };
}

/**
 * Each plan is made once all before it have been carried out. One that fails ends the rest.
 * @param {...(picture: Picture) => Action[] | Promise<Action[]>} plans
 */
export function inTurn(...plans) {
  const done = queue.then(async () => {
    for (const plan of plans) {
      const isDone = state.picture && (await perform(await plan(state.picture)));
      redraw();
      if (!isDone) return false;
    }
    return true;
  });
  queue = done;
  return done;
}

/**
 * Returns whether they were carried out.
 * @param {Action[]} actions
 */
async function perform(actions) {
  if (actions.length === 0) return true;
  try {
    const { picture, isNew } = await exchange(actions);
    state.picture = picture;
    if (isNew) return false;
    const configures = actions.some((action) => action.do === "configure");
    const isTick = actions.length > 1 && actions[0].do === "tick";
    if (!isTick) state.failures = configures ? picture.refusals : [];
    if (picture.full) state.isProducing = false;
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fail(error.message);
    return false;
  }
}

/** @param {string} reason */
function fail(reason) {
  Object.assign(state, { failures: [reason], isProducing: false, isFollowing: false });
}

/**
 * The broker keeps only a few sandboxes, and none across a restart. What was meant for one that has
 * ended is not done to its successor.
 * @param {Action[]} actions
 * @returns {Promise<{picture: Picture, isNew: boolean}>}
 */
async function exchange(actions) {
  const id = sessionStorage.getItem(ID);
  try {
    if (id) return { picture: await send("POST", `/sandboxes/${id}`, actions), isNew: false };
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
  }
  const picture = /** @type {Picture} */ (
    await send("POST", "/sandboxes", state.picture?.settings ?? {})
  );
  sessionStorage.setItem(ID, picture.id);
  if (id) fail(ENDED);
  return { picture, isNew: true };
}

/** Time stands still while nothing would happen in it, and while the page is not looked at. */
function keepTicking() {
  const isWanted = () => {
    const { picture, isProducing, isFollowing } = state;
    const isBehind = picture && isFollowing && picture.consumer < picture.ends.high_watermark;
    return (
      currentRoute().path[0] === "sandbox" &&
      !document.hidden &&
      (isProducing || isBehind || picture?.busy)
    );
  };
  if (timer || !isWanted()) return;
  timer = setTimeout(() => {
    inTurn(() => {
      timer = 0;
      // What it was to wait for may have been done by hand meanwhile.
      if (!isWanted()) return [];
      return [
        { do: "tick", ms: TICK_MS },
        { do: "produce", count: state.isProducing ? state.rate : 0 },
        ...(state.isFollowing ? [{ do: "read", count: Math.max(4, state.rate + 1) }] : []),
      ];
    });
  }, TICK_MS);
}
