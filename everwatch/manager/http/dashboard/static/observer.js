// One observer: what it is, what happened to it, and what it holds.

import { get, observerPath, pathOf, session } from "./api.js";
import { callCard } from "./calls.js";
import { h, patch } from "./dom.js";
import { count, json, number } from "./format.js";
import { inboxCards, loadInbox } from "./inbox.js";
import { itemsCard } from "./items.js";
import { liveCard } from "./live.js";
import { chosen, orderButton } from "./orders.js";
import * as parts from "./parts.js";
import { withUnits } from "./schema.js";
import { historyCard, timelineCard } from "./timeline.js";

const { card, empty, isStopped, observerLink, scroller, since, time } = parts;
const KEPT = 1000;
const SPEC = [
  ...["params", "secrets", "retry", "stall_after", "budget", "isolation", "subscribes"],
  ...["active", "standby", "batch", "per_observer", "max_per_service"],
];
const SECOND_COPY = "~standby";

export function observerPage(root, name) {
  let seen;
  let asked = 0;
  return async () => {
    const mine = ++asked;
    let observer;
    try {
      observer = await get(observerPath(name));
    } catch (problem) {
      if (![404, 422].includes(problem.status)) throw problem;
      return patch(root, parts.heading(name), empty(problem.message));
    }
    // The name may have passed to a new observer.
    const before = seen?.observer.id === observer.id ? seen : await begin(observer);
    const fresh = await load(observer, before);
    if (mine !== asked) return;
    // Its cards must take the place of another observer's, and not be patched into them.
    if (fresh.live !== seen?.live) root.replaceChildren();
    seen = fresh;
    following(root, () => patch(root, view(seen)));
  };
}

/** What is made once for an observer. */
async function begin(observer) {
  const { name, kind, pool, per_observer, group } = observer;
  const kinds = (await get("kinds")).items;
  const schema = kinds.find((each) => each.name === kind && each.pool === pool)?.params_schema;
  const [items, loadItems] = per_observer || group ? itemsCard(observer) : [];
  return { schema, items, loadItems, live: liveCard(name.replace(SECOND_COPY, "")), call: callCard(name), lines: [] };
}

async function load(observer, before) {
  const path = pathOf(observer);
  // A group has none of these itself.
  const own = () => Promise.all([get(`${path}/history`), get(`${path}/state`), loadInbox(observer)]);
  const [logs, [history, state, inbox]] = await Promise.all([
    get(`${path}/logs`, { after: before.cursor }),
    observer.per_observer ? [] : own(),
    isStopped(observer) || before.loadItems?.(observer),
  ]);
  const lines = [...before.lines, ...logs.items].slice(-KEPT);
  return { ...before, observer, history: history?.items, state, inbox, lines, cursor: logs.next };
}

/** Keep the log at its end, unless the reader has scrolled up or is selecting. */
function following(root, draw) {
  const box = () => root.querySelector(".log:not(.events)")?.parentElement;
  const before = box();
  const atEnd = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 8;
  draw();
  if (atEnd && getSelection().isCollapsed) box()?.scrollTo(0, box().scrollHeight);
}

function view({ observer, history, lines, state, inbox, schema, items, live, call }) {
  const { error, error_at, per_observer, standby } = observer;
  const open = !isStopped(observer);
  return [
    parts.heading(observer.name, parts.statusBadge(observer), open && buttons(observer)),
    facts(observer),
    error && card("Last error", error_at && [time(error_at), since(error_at)], traceback(error)),
    history && timelineCard(history, observer),
    inbox && inboxCards(observer, inbox),
    open && items,
    logsCard(lines),
    open && live,
    open && session.canWrite && !per_observer && !standby && call,
    h(state ? "div.split.even" : "div", { key: "data" }, state && stateCard(state), specCard(observer, schema)),
    history && historyCard(history),
  ];
}

const traceback = (error) => scroller("Traceback", h("pre.error", error));

function buttons(observer) {
  const order = (verb, key) => orderButton(verb, () => chosen([observer]), { key });
  const paused = observer.status === "paused";
  const isEntry = !observer.group && !observer.name.endsWith(SECOND_COPY);
  return h(
    "div.buttons",
    isEntry && session.canWrite && h("a.button", { href: `#/edit/@${observer.id}` }, "Edit"),
    // One button for both, so that it keeps the focus.
    order(paused ? "resume" : "pause", "pause"),
    !paused && order("restart"),
    isEntry && order("stop"),
  );
}

/** How it belongs to a group or a pair. */
function family({ name, group, per_observer, observers, standby, status }) {
  if (status === "deleted") return {};
  const members = h("a.name", { href: parts.listUrl({ group: name }) }, count(observers ?? 0, "observer"));
  const paired = standby && !per_observer && !name.endsWith(SECOND_COPY);
  return {
    ...(per_observer && { "Group of": members }),
    ...(group && { Group: observerLink({ name: group }) }),
    ...(paired && { "Second copy": observerLink({ name: name + SECOND_COPY }) }),
  };
}

function facts(observer) {
  const fact = ([term, value]) => h("div", h("dt", term), h("dd", value ?? "–"));
  const pairs = {
    Kind: observer.kind,
    Pool: observer.pool,
    Service: parts.serviceLinks(observer),
    ...family(observer),
    Epoch: observer.epoch,
    "Failures in a row": observer.attempt,
    "Last data": observer.last_data_at && since(observer.last_data_at),
    "Inbox backlog": number(observer.backlog),
    ...(observer.missed > 0 && { "Missed events": number(observer.missed) }),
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

function stateCard(state) {
  const keys = Object.keys(state).length;
  if (!keys) return card("State", null, empty("It has committed nothing."));
  return card("State", count(keys, "key"), scroller("Committed keys", h("pre", json(state))));
}

function specCard(observer, schema) {
  const spec = Object.fromEntries(SPEC.map((key) => [key, observer[key] ?? undefined]));
  const text = json(withUnits(spec, schema));
  return card("Spec", null, scroller("Parameters and options", h("pre", text)));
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
