// The sandbox: a scratch partition to experiment on.

import { el } from "../dom.js";
import { bucketSteps, offsetSteps } from "../explorer/trace.js";
import { card, empty, field, form, heading, notice, OFFSET } from "../widgets.js";
import { act, attach, state } from "./driver.js";
import { plot } from "./plot.js";
import { settingsForm } from "./settings.js";
import { stage } from "./stage.js";
import { outcome, walkthrough } from "./walkthrough.js";

/**
 * @param {Route} route
 * @returns {Promise<Sheet>}
 */
export async function sandboxPage({ query }) {
  const picture = await attach(query);
  const [latest, ...earlier] = picture.notes.map(([, text]) => text);
  const body = [
    heading(
      [],
      "Sandbox",
      "A place to experiment. It runs in memory on the same engine as your data, which it never touches.",
    ),
    walkthrough(),
    stage(picture),
    el(
      "div.columns",
      {},
      card("Settings", settingsForm(picture.settings)),
      card(
        "What happened",
        el(
          "ol.notes",
          {},
          el("li", {}, latest ?? "Nothing yet. Produce a record."),
          earlier.map((text) => el("li.quiet", {}, text)),
        ),
      ),
    ),
    card("Trace a lookup", lookup(picture)),
    card("Index size against bytes scanned", plot(picture)),
    el("div.stale.cautions", {}, state.failures.map(notice), outcome(picture)),
  ];
  return { title: "Sandbox", body };
}

/** @param {Picture} picture */
function lookup({ trace, bucket_trace }) {
  const steps = trace ? offsetSteps(trace) : bucket_trace && bucketSteps(bucket_trace);
  const traced = (trace ?? bucket_trace)?.offset;
  return [
    form(
      ({ offset }) => act({ do: "trace", offset: Number(offset) }),
      field("Offset", { name: "offset", required: true, ...OFFSET, value: traced ?? "" }),
      el("button", {}, "Trace"),
    ),
    steps
      ? el("ol.steps", {}, steps)
      : empty("Enter an offset, or click a record in the broker, to see how it is found."),
  ];
}
