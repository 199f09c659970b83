// An observer's history: when it ran, the gaps between, and each transition.

import { h } from "./dom.js";
import { FAILURES, STATUSES, clock, count, duration, number, percent, sum } from "./format.js";
import { badge, card, empty, scroller, table, time } from "./parts.js";

const ENDED = ["deleted", "completed"];

/** The history as alternating runs and gaps. A gap is named after the transition that began it. */
function spans(history, now) {
  const found = [];
  history.forEach((line, index) => {
    const next = history[index + 1];
    if (!next && ENDED.includes(line.status)) return;
    const from = Date.parse(line.at);
    const to = Math.max(from, next ? Date.parse(next.at) : now);
    const last = found.at(-1);
    // A stop order changes nothing until it is obeyed.
    const running = line.status === "on_deleting" ? !!last?.running : line.status === "processing";
    if (last?.running === running) Object.assign(last, { to, open: !next });
    else found.push({ ...line, from, to, running, open: !next });
  });
  return found;
}

export function timelineCard(history) {
  const all = spans(history, Date.now());
  if (!all.length) return card("Timeline", null, empty("No history is kept for this time."));
  const length = ({ from, to }) => to - from;
  const [start, end] = [all[0].from, all.at(-1).to];
  // The wait for the first start is no interruption, unless it still lasts.
  const gaps = all.filter((span) => !span.running && (span.n > 1 || span.open));
  const share = sum(all.filter((span) => span.running).map(length)) / (end - start || 1);
  const uptime = `running ${(Math.floor(share * 1000) / 10).toFixed(1)}% of ${duration(end - start)}`;
  const piece = (span) =>
    h(span.running ? "span.good" : `span.gap.${STATUSES[span.status].tone}`, {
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
  const tone = ({ event, status }) => (FAILURES.includes(event) ? "bad" : STATUSES[status].tone);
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
