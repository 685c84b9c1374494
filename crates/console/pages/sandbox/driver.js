// Keeps this tab's sandbox going: sends what is done to it in order, and makes its clock tick.

import { Refusal, send } from "../api.js";
import { currentRoute, href, redraw } from "../route.js";

const TICK_MS = 400;
const ID = "chiplog-sandbox";

export const state = {
  /** @type {Picture | undefined} */
  picture: undefined,
  /** The records that each tick produces, while that is on. */
  rate: 3,
  isProducing: false,
  isFollowing: false,
  /** Why the last action was refused. */
  failure: "",
};

/** @type {Promise<unknown>} */
let queue = Promise.resolve();
let timer = 0;

/**
 * Finds the sandbox again or makes one, with the settings that the address gives.
 * @param {Settings} wanted
 */
export async function attach(wanted) {
  if (!state.picture) state.picture = await exchange([]);
  const { settings } = state.picture;
  if (Object.keys(wanted).some((name) => settings[name] !== wanted[name])) {
    await perform([{ do: "configure", settings: { ...settings, ...wanted } }]);
  }
  keepTicking();
  return state.picture;
}

/** @param {...Action} actions */
export function act(...actions) {
  return inTurn(() => actions);
}

/** @param {Settings} changes */
export function configure(changes) {
  return inTurn((picture) => [withSettings(picture, changes)]);
}

/**
 * @param {Picture} picture
 * @param {Settings} changes
 * @returns {Action}
 */
export function withSettings({ settings }, changes) {
  return { do: "configure", settings: { ...settings, ...changes } };
}

/**
 * Each plan is made once all before it have been carried out.
 * @param {...(picture: Picture) => Action[]} plans
 */
export function inTurn(...plans) {
  for (const plan of plans) {
    queue = queue.then(() => state.picture && perform(plan(state.picture))).then(redraw);
  }
  return queue;
}

/** @param {Action[]} actions */
async function perform(actions) {
  if (actions.length === 0) return;
  const isTick = actions[0].do === "tick";
  try {
    state.picture = await exchange(actions);
    if (!isTick) state.failure = "";
    if (state.picture.full) state.isProducing = false;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    Object.assign(state, { failure: error.message, isProducing: false, isFollowing: false });
  }
  if (currentRoute().path[0] === "sandbox" && actions.some((action) => action.do === "configure")) {
    history.replaceState(null, "", href(["sandbox"], state.picture?.settings));
  }
}

/**
 * The broker keeps only a few sandboxes, and none across a restart.
 * @param {Action[]} actions
 * @returns {Promise<Picture>}
 */
async function exchange(actions) {
  const id = sessionStorage.getItem(ID);
  try {
    if (id) return await send("POST", `/sandboxes/${id}`, actions);
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
  }
  const made = /** @type {Picture} */ (
    await send("POST", "/sandboxes", state.picture?.settings ?? {})
  );
  sessionStorage.setItem(ID, made.id);
  return actions.length ? send("POST", `/sandboxes/${made.id}`, actions) : made;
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
