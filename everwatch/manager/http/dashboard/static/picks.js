// What is ticked in the list. An order goes to exactly that, so all of it stays in sight.

import { get } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { chosen, orderButton } from "./orders.js";
import { isStopped } from "./parts.js";

const VERBS = ["pause", "resume", "restart", "stop"];

export class Picks {
  ticked = new Map();
  // Whether it is all that match, on every page.
  everything = false;

  constructor(draw) {
    this.draw = draw;
  }

  clear() {
    this.ticked.clear();
    this.everything = false;
    this.draw();
  }

  has = ({ id }) => this.everything || this.ticked.has(id);

  tick(observers, on) {
    for (const observer of observers) {
      if (on) this.ticked.set(observer.id, observer);
      else this.ticked.delete(observer.id);
    }
    this.draw();
  }

  /** Those that were ticked on this page, and have left it since. */
  beyond(observers) {
    const here = new Set(observers.map(({ id }) => id));
    return [...this.ticked.values()].filter(({ id }) => !here.has(id));
  }

  checkbox(label, observers) {
    const open = observers.filter((observer) => !isStopped(observer) || this.ticked.has(observer.id));
    const ticks = open.filter(this.has).length;
    return (
      open.length > 0 &&
      h("input", {
        type: "checkbox",
        "aria-label": label,
        disabled: this.everything,
        checked: ticks === open.length,
        indeterminate: ticks > 0 && ticks < open.length,
        onchange: (event) => this.tick(open, event.target.checked),
      })
    );
  }

  controls({ total }, query) {
    const { everything, ticked } = this;
    if (!everything && !ticked.size) return null;
    const done = () => this.clear();
    // Who matches is settled when the question is asked, and the order goes to those.
    const choose = everything
      ? () => get("matching", { ...query, ids: true })
      : () => chosen([...ticked.values()]);
    const all = `all ${number(total ?? 0)} that match`;
    const widen = () => {
      ticked.clear();
      this.everything = true;
      this.draw();
    };
    return [
      h("b", everything ? `Selected ${all}` : `${ticked.size} selected`),
      VERBS.map((verb) => orderButton(verb, choose, { ask: everything, done })),
      !everything && total > ticked.size && h("button.quiet", { onclick: widen }, `Select ${all}`),
      h("button.quiet", { key: "clear", onclick: done }, "Clear"),
    ];
  }
}
