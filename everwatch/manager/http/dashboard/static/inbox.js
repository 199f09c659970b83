// The events that wait for an observer, and those that are parked.

import { action } from "./actions.js";
import { call, get, pathOf } from "./api.js";
import { h } from "./dom.js";
import { count, json, number } from "./format.js";
import { card, isStopped, scroller, table, time } from "./parts.js";

const ROWS = 20;

export function loadInbox(observer) {
  const page = (many, parked) => many > 0 && get(`${pathOf(observer)}/inbox`, { parked, limit: ROWS });
  return Promise.all([page(observer.parked, "true"), page(observer.backlog, "false")]);
}

export function inboxCards(observer, [parked, pending]) {
  const replay = (ids) => !isStopped(observer) && replayButton(observer, ids);
  return [
    parked && inboxCard("Parked events", observer.parked, parked, replay),
    pending && inboxCard("Inbox", observer.backlog, pending),
  ];
}

function inboxCard(title, total, page, replay) {
  const row = (item) =>
    h(
      "tr",
      { key: item.seq },
      h("td", time(item.time)),
      h(
        "td.text",
        h(
          "details",
          h("summary", h("b", item.topic), h("span.muted", ` from ${item.source}, id ${item.id}`)),
          h("pre", json(item.data)),
          item.error && h("pre.error", item.error),
        ),
      ),
      h("td.tight", count(item.failures, "failure")),
      h("td.end", replay?.([item.id])),
    );
  const columns = ["When", "Event", "So far", h("th", h("span.unseen", "Actions"))];
  const shown = total > ROWS ? `the oldest ${ROWS} of ${number(total)}` : count(total, "event");
  return card(
    title,
    [h("span", shown), replay?.()],
    scroller(`Events: ${title}`, table(columns, page.items.map(row))),
  );
}

/** Without `ids`, it replays every parked event. */
function replayButton(observer, ids) {
  return action(ids ? "Replay" : "Replay all", async () => {
    const reply = await call("POST", `${pathOf(observer)}/inbox/replay`, { ids });
    const events = count(reply.count, "event");
    if (!reply.count) return ["Nothing to replay: it is no longer parked", "warn"];
    if (!reply.idle) return [`Replaying ${events}`];
    return [`Put ${events} back in the inbox, but ${observer.name} is ${reply.idle}`, "warn"];
  });
}
