// Pieces that several pages use.

import { observerPath, withQuery } from "./api.js";
import { h } from "./dom.js";
import { STATUSES, ago, clock, percent } from "./format.js";

export const listUrl = (query) => withQuery("#/observers", query);
export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const statusBadge = (status) => badge(status, STATUSES[status].tone);
export const observerLink = (name) => h("a.name", { href: `#/${observerPath(name)}` }, name);
export const serviceLink = (name) => h("a", { href: listUrl({ service: name }) }, name);
export const empty = (...text) => h("p.empty", text);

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
    const href = listUrl({ selector: `${key}=${value}` });
    return h("a.chip", { key, href }, h("span", `${key}=`), value);
  });
  return h("div.chips", chips);
}

export function options(values, chosen) {
  const option = (value) => h("option", { key: value, value, selected: value === chosen }, value);
  return values.map(option);
}
