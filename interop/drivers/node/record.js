// The line format of a record, which harness/clients/driver.py describes.

import { Buffer } from "node:buffer";

/** @import { KafkaMessage, Message } from "kafkajs" */

const NULL = "-";

/**
 * @param {string} line
 * @returns {Message}
 */
export function parse(line) {
  const [key, value, ...rest] = line.split(",").map(parseField);
  /** @type {Record<string, Buffer[]>} */
  const headers = {};
  for (let i = 0; i < rest.length; i += 2) {
    const header = rest[i + 1];
    if (header === null) throw new Error("kafkajs cannot send a null header value");
    (headers[String(rest[i])] ??= []).push(header);
  }
  return { key, value, headers };
}

/** @param {KafkaMessage} message */
export function format({ key, value, headers = {} }) {
  const pairs = Object.entries(headers).flatMap(([name, values]) =>
    [values].flat().flatMap((each) => [name, each]),
  );
  return [key, value, ...pairs].map(formatField).join(",");
}

/** @param {string} text */
function parseField(text) {
  return text === NULL ? null : Buffer.from(text, "hex");
}

/** @param {Buffer | string | null | undefined} field */
function formatField(field) {
  return field === null || field === undefined ? NULL : Buffer.from(field).toString("hex");
}
