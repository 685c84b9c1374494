// What is shown to one who has not been let in.

import { keepToken, send, tryToken } from "./api.js";
import { el } from "./dom.js";
import { redraw } from "./route.js";
import { card, field, form, heading, notice } from "./widgets.js";

/** Why the last try failed. */
let failure = "";

/**
 * @param {Session} session
 * @returns {Sheet}
 */
export function loginPage({ proof, is_token_printed }) {
  const password = { type: "password", required: true, autocomplete: "current-password" };
  const ways = {
    nothing: "The broker is starting or stopping.",
    certificate:
      "This broker identifies users by their certificates. Install your client certificate in the browser, and connect with HTTPS.",
    token: [
      el(
        "p",
        {},
        is_token_printed
          ? "The broker printed an access token when it started."
          : "The access token is the value of the broker's setting console.token.",
      ),
      form(
        useToken,
        field("Access token", { name: "token", ...password }),
        el("button.primary", {}, "Log in"),
      ),
    ],
    password: form(
      logIn,
      field("User", { name: "user", required: true, autocomplete: "username" }),
      field("Password", { name: "password", ...password }),
      el("button.primary", {}, "Log in"),
    ),
  };
  const body = card("", ways[proof], failure && notice(failure));
  return { title: "Log in", body: el("div.login", {}, heading([], "Log in"), body) };
}

/** @param {Record<string, string>} values */
async function useToken({ token }) {
  await attempt(() => tryToken(token));
}

/** @param {Record<string, string>} values */
async function logIn(values) {
  await attempt(async () => {
    keepToken(/** @type {{token: string}} */ (await send("POST", "/session", values)).token);
  });
}

export async function logOut() {
  await attempt(() => send("DELETE", "/session").finally(() => keepToken(null)));
}

/** @param {() => Promise<unknown>} work */
async function attempt(work) {
  failure = await work().then(
    () => "",
    (error) => error.message,
  );
  redraw();
}
