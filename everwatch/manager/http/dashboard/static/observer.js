// One observer: what it is, what happened to it, and what it holds.

import { orderButton, replayButton } from "./actions.js";
import { get, observerPath } from "./api.js";
import { h, patch } from "./dom.js";
import { count, json, number } from "./format.js";
import * as parts from "./parts.js";
import { historyCard, timelineCard } from "./timeline.js";

const { card, empty, scroller, since, table, time } = parts;
const KEPT = 1000;
const INBOX_ROWS = 20;
const JSON_CHARACTERS = 50_000;
const OPTIONS = ["retry", "stall_after", "budget", "isolation", "subscribes", "active"];

export function observerPage(root, name) {
  const path = observerPath(name);
  let seen = {};
  let asked = 0;
  return async () => {
    const mine = ++asked;
    let observer;
    try {
      observer = await get(path);
    } catch (problem) {
      if (![404, 422].includes(problem.status)) throw problem;
      return patch(root, parts.heading(name), empty(problem.message));
    }
    // The name may have passed to a new observer.
    const fresh = await load(path, observer, seen.observer?.id === observer.id ? seen : {});
    if (mine !== asked) return;
    seen = fresh;
    following(root, () => patch(root, view(seen)));
  };
}

async function load(path, observer, before) {
  const inbox = (any, parked) => (any ? get(`${path}/inbox`, { parked, limit: INBOX_ROWS }) : null);
  const [history, logs, state, pending, parked] = await Promise.all([
    get(`${path}/history`),
    get(`${path}/logs`, { after: before.cursor }),
    get(`${path}/state`),
    inbox(observer.backlog, "false"),
    inbox(observer.parked, "true"),
  ]);
  const lines = [...(before.lines ?? []), ...logs.items].slice(-KEPT);
  return { observer, history: history.items, state, pending, parked, lines, cursor: logs.next };
}

/** Keep the log at its end, unless the reader has scrolled up or is selecting. */
function following(root, draw) {
  const box = () => root.querySelector(".log")?.parentElement;
  const before = box();
  const atEnd = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 8;
  draw();
  if (atEnd && getSelection().isCollapsed) box()?.scrollTo(0, box().scrollHeight);
}

function view({ observer, history, lines, state, pending, parked }) {
  const options = OPTIONS.filter((key) => observer[key] !== null).map((key) => [
    key,
    observer[key],
  ]);
  const spec = { params: observer.params, ...Object.fromEntries(options) };
  return [
    parts.heading(observer.name, parts.statusBadge(observer.status), buttons(observer)),
    facts(observer),
    observer.error &&
      card("Last error", null, scroller("Traceback", h("pre.error", observer.error))),
    timelineCard(history),
    inboxCard("Parked events", observer.parked, parked, observer.name),
    inboxCard("Inbox", observer.backlog, pending),
    logsCard(lines),
    h(
      "div.split.even",
      { key: "data" },
      Object.keys(state).length
        ? card("State", count(Object.keys(state).length, "key"), jsonBox("Committed keys", state))
        : card("State", null, empty("It has committed nothing.")),
      card("Spec", null, jsonBox("Parameters and options", spec)),
    ),
    historyCard(history),
  ];
}

function buttons({ name, status }) {
  if (["on_deleting", "deleted"].includes(status)) return null;
  return h(
    "div.buttons",
    // One button for both, so that it keeps the focus.
    orderButton(status === "paused" ? "resume" : "pause", [name], "pause"),
    status !== "paused" && orderButton("restart", [name]),
    orderButton("stop", [name]),
  );
}

function facts(observer) {
  const fact = ([term, value]) => h("div", h("dt", term), h("dd", value ?? "–"));
  const pairs = {
    Kind: observer.kind,
    Pool: observer.pool,
    Service: observer.service && parts.serviceLink(observer.service),
    Epoch: observer.epoch,
    "Failures in a row": observer.attempt,
    "Last data": observer.last_data_at && since(observer.last_data_at),
    "Inbox backlog": number(observer.backlog),
    Created: since(observer.created_at),
  };
  return h(
    "section.card.padded.stack",
    { key: "facts", "aria-label": "Summary" },
    observer.reason !== "running" && h("p.reason", observer.reason),
    h("dl.facts", Object.entries(pairs).map(fact)),
    Object.keys(observer.labels).length > 0 && parts.labels(observer.labels),
  );
}

function jsonBox(label, value) {
  const text = json(value);
  const rest = text.length - JSON_CHARACTERS;
  const note = rest > 0 && `\n… and ${count(rest, "more character")}`;
  return scroller(label, h("pre", text.slice(0, JSON_CHARACTERS), note));
}

function logsCard(lines) {
  const line = ({ id, at, level, message }) =>
    h(
      "li",
      { key: id, "data-level": level.toLowerCase() },
      time(at),
      h("b", level),
      h("span", message),
    );
  return card(
    "Logs",
    null,
    lines.length
      ? scroller("Log lines", h("ol.log", lines.map(line)))
      : empty("It has logged nothing."),
  );
}

/** With `name`, the events are parked, and can be replayed. */
function inboxCard(title, total, page, name) {
  const row = (item) =>
    h(
      "tr",
      { key: item.seq },
      h("td.wide", time(item.time)),
      h(
        "td.text",
        h(
          "details",
          h("summary", h("b", item.topic), h("span.muted", ` from ${item.source}`)),
          h("pre", json({ id: item.id, data: item.data }).slice(0, JSON_CHARACTERS)),
          item.error && h("pre.error", item.error),
        ),
      ),
      h("td.tight", count(item.failures, "failure")),
      h("td.end", name && replayButton(name, [item.id])),
    );
  if (!page) return null;
  const columns = [h("th.wide", "When"), "Event", "So far", h("th", h("span.unseen", "Actions"))];
  const shown =
    total > INBOX_ROWS ? `the oldest ${INBOX_ROWS} of ${number(total)}` : count(total, "event");
  return card(
    title,
    [h("span", shown), name && replayButton(name)],
    scroller(`Events: ${title}`, table(columns, page.items.map(row))),
  );
}
