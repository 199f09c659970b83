// The list of observers. The manager filters and pages it; the URL holds the filters.

import { redraw } from "./actions.js";
import { get, session } from "./api.js";
import { h, patch } from "./dom.js";
import { CONDITIONS, STATUSES, count, number, spaced } from "./format.js";
import * as parts from "./parts.js";
import { Picks } from "./picks.js";

const PAGE = 50;
const TYPING = 200;

export function listPage(root, _, query) {
  const list = new List(query);
  const group = query.group && h("p.muted", "of the group ", parts.observerLink({ name: query.group }));
  patch(root, parts.heading("Observers", group), list.form, list.box);
  return () => list.refresh();
}

class List {
  picks = new Picks(() => this.draw());
  page = { items: [] };
  asked = 0;

  constructor(query) {
    this.box = h("section.card.list", { "aria-label": "Observers" });
    this.form = filterForm(query, () => this.form.isConnected && this.filter());
    this.filters = Object.fromEntries(new FormData(this.form));
    // Where each page after the first begins, up to this one.
    this.cursors = query.after?.split(",") ?? [];
    // If this fails, so does the refresh, which says why.
    fillMenus(this.form, query).catch(() => {});
  }

  filter() {
    const values = [...new FormData(this.form)].map(([name, value]) => [name, value.trim()]);
    this.filters = Object.fromEntries(values);
    this.turn([], "replaceState");
  }

  turn(cursors, how = "pushState") {
    this.moveTo(cursors, how);
    this.picks.clear();
    // What is shown belongs to the filters and the page before.
    this.box.classList.add("turning");
    redraw();
  }

  moveTo(cursors, how) {
    this.cursors = cursors;
    history[how](null, "", parts.listUrl({ ...this.filters, after: cursors.join(",") }));
  }

  /** The filters as the API takes them. */
  get query() {
    const { status, ...rest } = this.filters;
    return Object.hasOwn(CONDITIONS, status) ? { ...rest, [status]: true } : this.filters;
  }

  async refresh() {
    const mine = ++this.asked;
    let page;
    try {
      const [found, { total }] = await Promise.all([
        get("observers", { ...this.query, limit: PAGE, after: this.cursors.at(-1) }),
        get("matching", this.query),
      ]);
      page = { ...found, total };
    } catch (problem) {
      if (![404, 422].includes(problem.status)) throw problem;
      page = { items: [], refusal: problem.message };
    }
    if (mine !== this.asked || !this.box.isConnected) return;
    if (this.cursors.length && !page.items.length && !page.refusal) {
      // Observers have left, and this page is no longer there.
      this.moveTo(this.cursors.slice(0, -1), "replaceState");
      return this.refresh();
    }
    this.page = page;
    this.box.classList.remove("turning");
    this.draw();
  }

  draw() {
    const { items, refusal } = this.page;
    const wide = (title) => h("th.wide", title);
    const columns = [
      ...(session.canWrite ? [h("th.pick", this.picks.checkbox("Select this page", items))] : []),
      ...["Name", "Status", ...["Kind", "Service", "Labels", "Changed"].map(wide)],
    ];
    const rows = [
      ...items.map((observer) => this.row(observer, details(observer))),
      ...this.picks.beyond(items).map((observer) => this.row(observer, departed())),
    ];
    patch(
      this.box,
      refusal && h("p.empty.error", { role: "alert" }, refusal),
      rows.length > 0 && parts.table(columns, rows),
      !rows.length && !refusal && parts.empty("No observer matches."),
      this.footer(),
    );
  }

  row(observer, cells) {
    const { id, name, per_observer, observers, item_count, standby } = observer;
    const traits = [
      per_observer && count(observers, "observer"),
      item_count != null && count(item_count, "item"),
      standby && "with standby",
    ].filter(Boolean);
    return h(
      "tr",
      { key: id },
      session.canWrite && h("td.pick", this.picks.checkbox(`Select ${name}`, [observer])),
      h("td", parts.observerLink(observer), traits.length > 0 && h("div.hint", traits.join(" · "))),
      cells,
    );
  }

  footer() {
    const { cursors, page } = this;
    const first = cursors.length * PAGE;
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    const go = (to) => to && !this.box.matches(".turning") && this.turn(to);
    const step = (text, to) =>
      h("button.step", { "aria-disabled": !to && "true", onclick: () => go(to) }, text);
    const last = page.next ? first + page.items.length : page.total;
    const range = () => `${number(last - page.items.length + 1)}–${number(last)}`;
    return h(
      "footer",
      h("div.buttons", this.picks.controls(page, this.query)),
      h(
        "div.buttons",
        page.total > 0 && h("span.muted", `${range()} of ${number(page.total)}`),
        step("Previous", cursors.length > 0 && cursors.slice(0, -1)),
        step("Next", page.next && [...cursors, page.next]),
      ),
    );
  }
}

function details(observer) {
  const { reason } = observer;
  return [
    h(
      "td",
      parts.statusBadge(observer),
      reason !== "running" && h("div.hint.clipped", { title: reason }, reason),
    ),
    h("td.wide", observer.kind),
    h("td.wide", parts.serviceLinks(observer)),
    h("td.wide", parts.labels(observer.labels)),
    h("td.wide.muted", parts.since(observer.changed_at)),
  ];
}

const departed = () => h("td.muted", { colspan: 5 }, "No longer on this page, but still selected");

function filterForm(query, changed) {
  let typing;
  const after = (delay) => (event) => {
    event.preventDefault();
    clearTimeout(typing);
    typing = setTimeout(changed, delay);
  };
  const text = (name, label, more) =>
    h("input", { name, type: "search", "aria-label": label, value: query[name], ...more });
  const menu = (name, label, values) =>
    h("select", { name, "aria-label": label }, choices(name, values, query));
  return h(
    "form.filters",
    { role: "search", autocomplete: "off", oninput: after(TYPING), onsubmit: after(0) },
    text("q", "Name contains", { id: "search", placeholder: "Search names ( / )" }),
    text("selector", "Label selector", { placeholder: "Labels: site=a,tier!=free" }),
    menu("status", "Status", Object.keys({ ...CONDITIONS, ...STATUSES })),
    menu("kind", "Kind", []),
    menu("service", "Service", []),
    h("input", { name: "group", type: "hidden", value: query.group }),
  );
}

function choices(name, values, query) {
  const all = new Set(query[name] ? [query[name], ...values] : values);
  const text = name === "status" ? spaced : String;
  const option = (value) =>
    h("option", { key: value, value, selected: value === query[name] }, text(value));
  return [h("option", { value: "" }, `Any ${name}`), [...all].map(option)];
}

async function fillMenus(form, query) {
  for (const name of ["kind", "service"]) {
    const names = (await get(`${name}s`)).items.map((item) => item.name);
    patch(form.elements[name], choices(name, names, query));
  }
}
