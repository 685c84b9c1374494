// Asking the broker.

import { address } from "./route.js";

const TOKEN = "chiplog-token";
/** After so long without an answer, the page says that it is out of date. */
const PATIENCE_MS = 2500;

/** The requests that have waited that long. The event `overdue` tells of each change. */
export const overdue = new Set();

export class Refusal extends Error {
  /**
   * @param {number} status 0 if the broker did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Keeps `token` only if the broker takes it, so that a wrong one does not replace one that works.
 * @param {string} token
 */
export async function tryToken(token) {
  const session = /** @type {Session} */ (await send("GET", "/session", undefined, token));
  if (!session.admitted) throw new Refusal(401, "that is not the access token");
  keepToken(token);
}

/** @param {string | null} token */
export function keepToken(token) {
  if (token) localStorage.setItem(TOKEN, token);
  else localStorage.removeItem(TOKEN);
}

/**
 * Passes on a part of an address that is missing or a number.
 * @param {string} name What the address calls it.
 * @param {string | null | undefined} text
 */
export function whole(name, text, digits = 19) {
  if (!text || (/^\d+$/.test(text) && text.length <= digits)) return text;
  throw new Refusal(400, `for ${name}, “${text}” is not a whole number of up to ${digits} digits`);
}

/**
 * @template T
 * @param {(string | number)[]} path
 * @param {import("./route.js").Query} query
 * @returns {Promise<T>}
 */
export function get(path, query = {}) {
  return send("GET", address(path, query));
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<T>}
 */
export async function send(method, path, body, token = localStorage.getItem(TOKEN)) {
  const headers = new Headers(body === undefined ? {} : { "Content-Type": "application/json" });
  if (token) headers.set("Authorization", `Bearer ${token.replace(/[^!-~]/g, "")}`);
  const tell = () => dispatchEvent(new Event("overdue"));
  const timer = setTimeout(() => overdue.add(timer) && tell(), PATIENCE_MS);
  let response, answer;
  try {
    response = await fetch(`api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw new Refusal(0, "the broker does not answer");
  } finally {
    clearTimeout(timer);
    if (overdue.delete(timer)) tell();
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * For a part that a page can do without. Returns the refusal in its place.
 * @template T
 * @param {Promise<T>} asked
 * @returns {Promise<T | Refusal>}
 */
export function optional(asked) {
  return asked.catch((error) => {
    if (error instanceof Refusal && error.status > 0 && error.status !== 401) return error;
    throw error;
  });
}
