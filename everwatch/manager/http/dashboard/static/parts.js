// Pieces that several pages use.

import { observerPath, pathOf, withQuery } from "./api.js";
import { h } from "./dom.js";
import { CONDITIONS, STATUSES, ago, clock, percent, quoted, spaced } from "./format.js";

export const listUrl = (query) => withQuery("#/observers", query);
export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const empty = (...text) => h("p.empty", text);
export const isStopped = ({ status }) => ["on_deleting", "deleted"].includes(status);

export function statusBadge(observer) {
  const condition = Object.keys(CONDITIONS).find((name) => observer[name]);
  if (!condition || observer.status === "failed") {
    return badge(observer.status, STATUSES[observer.status].tone);
  }
  return badge(spaced(condition), CONDITIONS[condition].tone);
}

/** Lets a long name wrap after its dots and dashes, and not within a word. */
const wrapping = (name) => name.split(/(?<=[._:-])/).map((word, i) => [i > 0 && h("wbr"), word]);

/** A stopped observer's name may have a new holder, so it goes by its id. */
export function observerLink(observer, byId = isStopped(observer)) {
  const path = byId ? pathOf(observer) : observerPath(observer.name);
  return h("a.name", { href: `#/${path}` }, observer.name);
}

export function serviceLink(name) {
  return h("a.service", { href: listUrl({ service: name }), "aria-label": name }, wrapping(name));
}

export function serviceLinks({ services }) {
  const links = services.slice(0, 3).map((name, i) => [i > 0 && ", ", serviceLink(name)]);
  return services.length ? [links, services.length > 3 && ` and ${services.length - 3} more`] : null;
}

const stamp = (words) => (at) => {
  const exact = new Date(at).toISOString();
  return h("time", { datetime: exact, title: exact }, words(at));
};
export const since = stamp(ago);
export const time = stamp(clock);

export function heading(title, ...beside) {
  document.title = `${title} · Everwatch`;
  return h("div.heading", { key: "heading" }, h("h1", title), beside);
}

export function card(title, aside, ...body) {
  const top = h("header", h("h2", title), h("div.aside", aside));
  return h("section.card", { key: title, "aria-label": title }, top, body);
}

/** A column is its title, or a whole `th`. */
export function table(columns, rows) {
  const head = h(
    "tr",
    columns.map((title) => (title instanceof Node ? title : h("th", title))),
  );
  return h("table", h("thead", head), h("tbody", rows));
}

/** A box with its own scroll bar, which the keyboard can reach. */
export function scroller(label, ...body) {
  return h("div.scroller", { key: label, tabindex: 0, role: "group", "aria-label": label }, body);
}

export function meter(label, used, limit, tone) {
  const load = used >= limit ? "bad" : used >= 0.85 * limit ? "warn" : "accent";
  const range = { "aria-valuemin": 0, "aria-valuemax": limit, "aria-valuenow": used };
  return h(
    `div.meter.${tone ?? load}`,
    { role: "meter", "aria-label": label, ...range },
    h("span", { style: `width: ${percent(used, limit)}` }),
  );
}

export function labels(pairs) {
  const chips = Object.entries(pairs).map(([key, value]) => {
    const href = listUrl({ selector: `${key}=${quoted(value)}` });
    return h("a.chip", { key, href }, h("span", `${key}=`), value);
  });
  return h("div.chips", chips);
}
