// An observer's events as they are published. Nothing is subscribed until someone asks.

import { lines, parse, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { clipped } from "./format.js";
import { card, scroller, time } from "./parts.js";

const KEPT = 100;
const REDRAW = 250;

export function liveCard(name) {
  const pattern = h("input", { "aria-label": "Topic pattern", placeholder: "Topics: #" });
  const [button, note, box] = [h("button", "Watch"), h("span", { role: "status" }), h("div")];
  let watching;

  async function onsubmit(event) {
    event.preventDefault();
    if (watching) return watching.abort();
    watching = new AbortController();
    const { signal } = watching;
    addEventListener("leave", () => watching.abort(), { signal });
    patch(button, "Stop watching");
    patch(note, "Subscribing");
    const path = withQuery("events", { source: name, pattern: pattern.value.trim() });
    let why = "The stream has ended";
    try {
      await watch(lines(path, signal), note, box);
    } catch (problem) {
      why = signal.aborted ? "" : problem.message;
    }
    watching.abort();
    watching = null;
    patch(button, "Watch");
    patch(note, why);
  }
  return card("Live events", [note, h("form.inline", { onsubmit }, pattern, button)], box);
}

async function watch(stream, note, box) {
  let [latest, seen, drawing] = [[], 0, null];
  function draw() {
    drawing = null;
    const rows = latest.map((line, index) => row(line, seen - latest.length + index)).reverse();
    patch(box, scroller("Events, newest first", h("ol.log.events", rows)));
  }
  patch(box);
  for await (const some of stream) {
    patch(note, "Watching");
    const events = some.filter(Boolean);
    seen += events.length;
    latest = [...latest, ...events].slice(-KEPT);
    if (events.length) drawing ??= setTimeout(draw, REDRAW);
  }
}

function row(line, key) {
  const event = parse(line);
  const topic = h("b", { title: `from ${event.source}, id ${event.id}` }, event.topic);
  return h("li", { key }, time(event.time), topic, h("span", clipped(JSON.stringify(event.data), 1000)));
}
