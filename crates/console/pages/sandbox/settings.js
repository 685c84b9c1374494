// The sandbox's settings.

import { el } from "../dom.js";
import { size, span } from "../format.js";
import { act, state, withSettings } from "./driver.js";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

/** @param {number} limit @param {(limit: number) => string} show */
const unlimited = (limit, show) => (limit < 0 ? "no limit" : show(limit));

/** @type {Record<string, {label: string, values: (string | number)[], show?: (value: number) => string}>} */
const CHOICES = {
  batch_bytes: { label: "Batch size", values: [100, 200, 400, 900], show: size },
  linger_ms: {
    label: "Linger",
    values: [0, 1000, 3000, 10_000],
    show: (ms) => (ms ? span(ms) : "none"),
  },
  codec: { label: "Codec", values: ["none", "gzip", "snappy", "lz4", "zstd"] },
  keys: { label: "Keys", values: [1, 3, 6, 12, 26] },
  segment_bytes: { label: "Segment size", values: [1024, 2048, 4096, 16_384], show: size },
  index_interval: { label: "Index interval", values: [0, 256, 512, 1024, 4096], show: size },
  durability: { label: "Durability", values: ["synced", "cached"] },
  policy: { label: "Cleanup policy", values: ["delete", "compact", "compact,delete"] },
  retention_ms: {
    label: "Retention time",
    values: [MINUTE, HOUR, DAY, 7 * DAY, -1],
    show: (ms) => unlimited(ms, span),
  },
  retention_bytes: {
    label: "Retention size",
    values: [2048, 4096, 8192, -1],
    show: (bytes) => unlimited(bytes, size),
  },
  tombstone_ms: { label: "Tombstones stay", values: [MINUTE, HOUR, DAY], show: span },
  bucket: { label: "Bucket", values: ["off", "on"] },
  local_retention_ms: { label: "Local retention", values: [MINUTE, HOUR, DAY], show: span },
};

/** @param {Settings} settings */
export function settingsForm(settings) {
  const fields = Object.entries(CHOICES).map(([name, { label, values, show }]) => {
    const options = [...new Set([...values, settings[name]])].map((value) =>
      el(
        "option",
        { value, selected: value === settings[name] },
        show ? show(Number(value)) : value,
      ),
    );
    /** @param {Event} event */
    const onchange = async (event) => {
      const menu = /** @type {HTMLSelectElement} */ (event.target);
      if (!(await act(withSettings({ [name]: menu.value }))))
        menu.value = String(state.picture?.settings[name]);
    };
    return el("label.field", {}, el("span", {}, label), el("select", { name, onchange }, options));
  });
  return [
    el("div.settings", {}, fields),
    el("p.quiet", {}, "A change applies to the records that are written from now on."),
  ];
}
