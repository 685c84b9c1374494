// Keys, values and headers, which are whatever bytes a producer sent.

import { Refusal } from "../api.js";
import { el } from "../dom.js";
import { size } from "../format.js";
import { badge } from "../widgets.js";

export const FORMATS = { text: "Text", json: "JSON", hex: "Hex" };

/** @param {URLSearchParams} query */
export function formatIn(query) {
  const format = query.get("as") || "text";
  if (Object.hasOwn(FORMATS, format)) return format;
  throw new Refusal(400, `“${format}” is not a way to show records; use text, json or hex`);
}

/** Deeper JSON is indented no further, so that a few bytes cannot become a vast page. */
const DEEPEST = 12;

/**
 * @param {Excerpt} excerpt
 * @param {string} format
 */
export function payload(excerpt, format) {
  const bytes = Uint8Array.from(atob(excerpt.base64), (byte) => byte.charCodeAt(0));
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  const shown = format === "hex" ? hex(bytes) : format === "json" ? indented(text) : text;
  return [
    bytes.length
      ? el("bdi.payload", { class: format === "hex" ? "hex" : null }, shown)
      : badge("plain", "empty"),
    bytes.length < excerpt.size &&
      el("div.quiet", {}, `The first ${size(bytes.length)} of ${size(excerpt.size)}.`),
  ];
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const line = [...bytes.subarray(at, at + 16)];
    const digits = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = line
      .map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·"))
      .join("");
    lines.push(
      bytes.length > 16
        ? `${at.toString(16).padStart(4, "0")}  ${digits.padEnd(47)}  ${letters}`
        : digits,
    );
  }
  return lines.join("\n");
}

/**
 * Only space is changed. Parsing and printing would round large numbers and drop repeated names.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, DEEPEST))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}
