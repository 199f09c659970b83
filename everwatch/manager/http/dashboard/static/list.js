// The list of observers. The manager filters and pages it; the URL holds the filters.

import { orderButton } from "./actions.js";
import { get, session } from "./api.js";
import { h, patch } from "./dom.js";
import { STATUSES, number } from "./format.js";
import * as parts from "./parts.js";

const PAGE = 50;
const TYPING = 200;
const VERBS = ["pause", "resume", "restart", "stop"];

export function listPage(root, _, query) {
  const list = new List(query);
  patch(root, parts.heading("Observers"), list.form, list.box);
  return () => list.refresh();
}

class List {
  // The cursor of each page before this one, and then of this one.
  cursors = [null];
  selected = new Set();
  page = { items: [] };
  asked = 0;

  constructor(query) {
    this.box = h("section.card.list", { "aria-label": "Observers" });
    this.form = filterForm(query, () => this.filter());
    this.filters = Object.fromEntries(new FormData(this.form));
    // If this fails, so does the refresh, which says why.
    fillMenus(this.form, query).catch(() => {});
  }

  filter() {
    const values = [...new FormData(this.form)].map(([name, value]) => [name, value.trim()]);
    this.filters = Object.fromEntries(values);
    history.replaceState(null, "", parts.listUrl(this.filters));
    this.turn([null]);
  }

  turn(cursors) {
    this.cursors = cursors;
    this.page = { ...this.page, next: null };
    this.selected.clear();
    dispatchEvent(new Event("refresh"));
  }

  async refresh() {
    const mine = ++this.asked;
    const all = this.filters.status === "deleted";
    let page;
    try {
      page = await get("observers", {
        ...this.filters,
        all,
        limit: PAGE,
        after: this.cursors.at(-1),
      });
    } catch (problem) {
      if (problem.status !== 422) throw problem;
      page = { items: [], refusal: problem.message };
    }
    if (mine !== this.asked) return;
    this.page = page;
    this.draw();
  }

  select(observers, on) {
    for (const { id } of observers) this.selected[on ? "add" : "delete"](id);
    this.draw();
  }

  draw() {
    const { items, refusal } = this.page;
    const wide = (title) => h("th.wide", title);
    const columns = [
      ...(session.canWrite ? [h("th.pick", this.checkbox("Select this page", items))] : []),
      ...["Name", "Status", ...["Kind", "Service", "Labels", "Changed"].map(wide)],
    ];
    patch(
      this.box,
      refusal && h("p.empty.error", { role: "alert" }, refusal),
      items.length > 0 &&
        parts.table(
          columns,
          items.map((observer) => this.row(observer)),
        ),
      !items.length && !refusal && parts.empty("No observer matches."),
      this.footer(),
    );
  }

  checkbox(label, observers) {
    // A deleted observer's name may have a new holder, which an order would reach instead.
    const open = observers.filter(({ status }) => status !== "deleted");
    const chosen = open.filter(({ id }) => this.selected.has(id)).length;
    return (
      open.length > 0 &&
      h("input", {
        type: "checkbox",
        "aria-label": label,
        checked: chosen === open.length,
        indeterminate: chosen > 0 && chosen < open.length,
        onchange: (event) => this.select(open, event.target.checked),
      })
    );
  }

  row(observer) {
    const { name, status, reason, service } = observer;
    return h(
      "tr",
      { key: observer.id },
      session.canWrite && h("td.pick", this.checkbox(`Select ${name}`, [observer])),
      h("td", parts.observerLink(name)),
      h(
        "td",
        parts.statusBadge(status),
        reason !== "running" && h("div.hint.clipped", { title: reason }, reason),
      ),
      h("td.wide", observer.kind),
      h("td.wide", service && parts.serviceLink(service)),
      h("td.wide", parts.labels(observer.labels)),
      h("td.wide.muted", parts.since(observer.changed_at)),
    );
  }

  footer() {
    const { cursors, page } = this;
    const chosen = page.items.filter((o) => this.selected.has(o.id) && o.status !== "deleted");
    const names = chosen.map(({ name }) => name);
    const first = (cursors.length - 1) * PAGE;
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    const step = (text, to) =>
      h("button", { "aria-disabled": !to && "true", onclick: () => to && this.turn(to) }, text);
    return h(
      "footer",
      h(
        "div.buttons",
        names.length > 0 && [
          h("b", `${names.length} selected`),
          VERBS.map((verb) => orderButton(verb, names)),
        ],
      ),
      h(
        "div.buttons",
        page.items.length > 0 &&
          h("span.muted", `${number(first + 1)}–${number(first + page.items.length)}`),
        step("Previous", cursors.length > 1 && cursors.slice(0, -1)),
        step("Next", page.next && [...cursors, page.next]),
      ),
    );
  }
}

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
    menu("status", "Status", Object.keys(STATUSES)),
    menu("kind", "Kind", []),
    menu("service", "Service", []),
  );
}

function choices(name, values, query) {
  const all = new Set(query[name] ? [query[name], ...values] : values);
  return [h("option", { value: "" }, `Any ${name}`), parts.options([...all], query[name])];
}

async function fillMenus(form, query) {
  for (const name of ["kind", "service"]) {
    const names = (await get(`${name}s`)).items.map((item) => item.name);
    patch(form.elements[name], choices(name, names, query));
  }
}
