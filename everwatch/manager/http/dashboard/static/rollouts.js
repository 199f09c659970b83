// Rollouts under way, and how the latest ones ended.

import { h } from "./dom.js";
import { count, number } from "./format.js";
import { badge, card, meter, observerLink, since } from "./parts.js";

const OUTCOMES = 3;
const TONES = { running: "accent", compensating: "warn", done: "good", rolled_back: "bad" };

export function rolloutsCard(rollouts) {
  const open = rollouts.filter(({ ended_at }) => !ended_at);
  const ended = rollouts.filter(({ ended_at }) => ended_at).slice(0, OUTCOMES);
  const rows = [...open, ...ended].map(row);
  return rows.length > 0 && card("Rollouts", null, h("ul.rows", rows));
}

function row(rollout) {
  const { id, status, reason, error, total, applied, compensated, skipped, ended_at } = rollout;
  const forward = ["running", "done"].includes(status);
  const [done, of] = forward ? [applied, total] : [compensated, applied];
  const culprits = rollout.at_fault.map((observer) => observerLink(observer, true));
  return h(
    "li",
    { key: id },
    h(
      "div.line",
      h("b", `Rollout ${id}`),
      badge(status.replace("_", " "), error ? "bad" : TONES[status]),
      h("span.muted", ended_at ? "ended " : "began ", since(ended_at ?? rollout.created_at)),
      skipped > 0 && h("span.muted", `· ${count(skipped, "observer")} skipped`),
      h("span.load", h("b", number(done)), ` / ${number(of)} ${forward ? "applied" : "undone"}`),
    ),
    !ended_at && meter(`Rollout ${id}`, done, of, TONES[status]),
    reason && status !== "done" && h("p.hint", ended_at && "At the time: ", reason),
    culprits.length > 0 && h("div.line.hint", "At fault:", culprits),
    error && h("p.error", error),
  );
}
