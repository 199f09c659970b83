// A group's items: which observer has each, and adding and removing them.

import { acting, action, confirmed, redraw } from "./actions.js";
import { call, get, pathOf, session } from "./api.js";
import { h, patch } from "./dom.js";
import { count, number } from "./format.js";
import { card, empty, observerLink, scroller, table } from "./parts.js";

const ROWS = 100;

/** Gives the card, and the function that fills it. */
export function itemsCard(observer) {
  const path = `${pathOf(observer)}/items`;
  const editable = session.canWrite && observer.per_observer;
  const input = h("input", { type: "search", "aria-label": "Item", placeholder: "A whole item" });
  const [total, box] = [h("span"), h("div")];
  input.oninput = redraw;

  async function add() {
    const { added } = await call("PATCH", path, { add: [input.value] });
    return added ? [`Added ${input.value}`] : [`It already has ${input.value}`, "warn"];
  }
  async function remove(item) {
    const consequence = h("p", "An observer that is left with no item stops.");
    if (!(await confirmed(`Remove ${item}?`, consequence, "Remove"))) return null;
    const { removed } = await call("PATCH", path, { remove: [item] });
    return removed ? [`Removed ${item}`] : [`It no longer had ${item}`, "warn"];
  }
  const row = ({ item, observer: name }, at, all) =>
    h(
      "tr",
      // Items with a hidden key may look alike.
      { key: `${at - all.findIndex((each) => each.item === item)} ${item}` },
      h("td.text", item),
      h("td.tight", observerLink({ name })),
      h("td.end", editable && action("Remove", () => remove(item), { "aria-label": `Remove ${item}` })),
    );

  async function refresh({ item_count }) {
    const item = input.value;
    const { items, next } = await get(path, { item, limit: ROWS });
    if (item !== input.value) return;
    patch(total, next ? `the first ${ROWS} of ${number(item_count)}` : count(item_count, "item"));
    const rows = table(["Item", "Observer", h("th", h("span.unseen", "Actions"))], items.map(row));
    patch(box, items.length ? scroller("Each item", rows) : empty(item ? "It has no such item." : "None."));
  }
  const adding = editable && h("button", { type: "button", onclick: acting(add) }, "Add");
  return [card("Items", [total, h("div.inline", input, adding)], box), refresh];
}
