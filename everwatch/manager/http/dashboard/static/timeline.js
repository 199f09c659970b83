// An observer's history: when it ran, the gaps between, and each transition.

import { now } from "./api.js";
import { h } from "./dom.js";
import { FAILURES, STATUSES, clock, count, duration, number, percent, sum } from "./format.js";
import { badge, card, empty, scroller, table, time } from "./parts.js";

const ENDED = ["deleted", "completed"];
const SLOW_START = 3000;

/** "run", "gap", or "rest" outside its hours. */
function stateOf(line, next, before) {
  // A stop order changes nothing until it is obeyed.
  if (line.status === "on_deleting") return before ?? "gap";
  if (line.status === "inactive") return "rest";
  // A start that is followed by `connecting` had no connection yet.
  const early = next?.event === "connecting" && next.reason !== "reconnecting";
  return line.status === "processing" && !line.failing && !early ? "run" : "gap";
}

/** The history as spans of one state each. A gap is named after the transition that began it. */
function spans(history) {
  const found = [];
  history.forEach((line, index) => {
    const next = history[index + 1];
    if (!next && ENDED.includes(line.status)) return;
    const from = Date.parse(line.at);
    const to = Math.max(from, next ? Date.parse(next.at) : now());
    const last = found.at(-1);
    const state = stateOf(line, next, last?.state);
    if (last?.state !== state) found.push({ ...line, from, state });
    const span = Object.assign(found.at(-1), { to, open: !next });
    // The wait for the first start is no interruption, unless it still lasts or goes badly.
    const slow = line.event === "connecting" && to - from > SLOW_START;
    span.counts ||= span.n > 1 || !next || line.failing || slow;
    if (span.n === 1 && line.failing) Object.assign(span, { failing: true, reason: line.reason });
  });
  return found;
}

export function timelineCard(history, { in_doubt, standby }) {
  const all = spans(history);
  if (!all.length) return card("Timeline", null, empty("No history is kept for this time."));
  const length = ({ from, to }) => to - from;
  const total = (state) => sum(all.filter((span) => span.state === state).map(length));
  const [start, end] = [all[0].from, all.at(-1).to];
  const gaps = all.filter((span) => span.state === "gap" && span.counts);
  const due = end - start - total("rest");
  const share = (Math.floor((1000 * total("run")) / (due || 1)) / 10).toFixed(1);
  const uptime = in_doubt
    ? "in doubt whether it still runs"
    : `${standby ? "first copy " : ""}running ${share}% of ${duration(due)}`;
  const look = ({ state, open, failing, status }) => {
    if (state === "run") return in_doubt && open ? "warn" : "good";
    if (state === "rest") return "zero";
    return `gap.${failing ? "bad" : status === "processing" ? "info" : STATUSES[status].tone}`;
  };
  const piece = (span) =>
    h(`span.${look(span)}`, {
      title: `${clock(span.from)}, ${duration(length(span))}: ${span.reason}`,
      style: `left: ${percent(span.from - start, end - start)}; width: ${percent(length(span), end - start)}`,
    });
  const row = (gap) =>
    h(
      "tr",
      { key: gap.n },
      h("td", time(gap.from)),
      h("td.tight", h("b", duration(length(gap))), gap.open && " so far"),
      h("td.text", gap.reason),
    );
  return card(
    "Timeline",
    `${uptime} · ${count(gaps.length, "gap")}`,
    h(
      "div.padded",
      h("div.strip", { role: "img", "aria-label": uptime }, all.map(piece)),
      h("div.axis", time(start), all.at(-1).open ? h("span", "now") : time(end)),
    ),
    gaps.length > 0 &&
      scroller("Gaps", table(["Not running from", "For", "Why"], gaps.toReversed().map(row))),
  );
}

export function historyCard(history) {
  const tone = ({ event, status, failing }) =>
    failing || FAILURES.includes(event) ? "bad" : STATUSES[status].tone;
  const row = (line) =>
    h(
      "tr",
      { key: line.n },
      h("td", time(line.at)),
      h("td", badge(line.event, tone(line))),
      h("td.text", line.reason),
      h("td.wide.tight", line.service),
      h("td.wide", line.epoch),
    );
  const columns = ["When", "Event", "Reason", h("th.wide", "Service"), h("th.wide", "Epoch")];
  return card(
    "History",
    history[0]?.n > 1 && `the last ${history.length} of ${number(history.at(-1).n)}`,
    scroller("Transitions", table(columns, history.toReversed().map(row))),
  );
}
