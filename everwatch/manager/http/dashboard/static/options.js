// The fields of an entry that every kind has.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { field, fromJson, menu } from "./fields.js";
import { quoted, seconds } from "./format.js";
import { numeric, retryWithUnits } from "./schema.js";

const line = (placeholder) => h("input", { placeholder });
const box = (placeholder) => h("textarea", { rows: 2, placeholder });
const linesOf = (text) => text.split("\n").filter((each) => each.trim());

const WORDS = {
  convert: (text) => text.split(/[\s,]+/).filter(Boolean),
  show: (words) => words.join(", "),
};
const LINES = { convert: linesOf, show: (value) => [value].flat().join("\n") };
const CHOICE = { convert: parse, show: (value) => JSON.stringify(value) };

function readLabel(text) {
  const [key, ...rest] = text.split("=");
  if (!rest.length) throw new Error(`Write "${text}" as key=value.`);
  const value = rest.join("=").trim();
  return [key.trim(), value.startsWith('"') ? fromJson(value) : value];
}

export function optionFields() {
  const pair = ([key, value]) => `${key}=${quoted(value)}`;
  return [
    field("labels", "Labels", box("such as site=a"), {
      hint: "One key=value a line. A value may be in JSON's quotes.",
      convert: (text) => Object.fromEntries(linesOf(text).map(readLabel)),
      show: (labels) => Object.entries(labels).map(pair).join("\n"),
    }),
    field("active", "Active hours", box("such as Mon-Fri 09:00-17:30 UTC"), {
      hint: "When it runs, one period a line.",
      ...LINES,
    }),
    field("secrets", "Secrets", line("such as feed_key"), {
      hint: "Those that a ${secret:…} in its parameters may read.",
      ...WORDS,
    }),
    field("subscribes", "Subscribes to", line("such as orders.*, prices.#"), {
      hint: "Topic patterns for its inbox.",
      ...WORDS,
    }),
    field("stall_after", "Stall after", line("such as 30s"), {
      hint: "Restart it when it has had no data for this long.",
      show: seconds,
    }),
    field("budget", "Budget", line(), { hint: "The rate budget that its starts draw on." }),
    field("standby", "Standby", menu([true, false]), {
      hint: "A second copy, on another service.",
      ...CHOICE,
    }),
    field("batch", "Batch", menu([true, false]), {
      hint: "Events that wait together travel as one message.",
      ...CHOICE,
    }),
    field("isolation", "Isolation", menu(["shared", "process"]), CHOICE),
    field("retry", "Retry", box('JSON, such as {"max": "1m"}'), {
      convert: fromJson,
      show: (retry) => JSON.stringify(retryWithUnits(retry)),
    }),
  ];
}

export function groupFields() {
  const whole = (path, label, hint) => field(path, label, line(), { hint, convert: numeric });
  return [
    field("items", "Items", box(), { hint: "One a line. With items, it is a group.", ...LINES }),
    whole("per_observer", "Per observer", "The most that each of its observers gets."),
    whole("max_per_service", "Most per service", "The most of its copies on one service."),
  ];
}
