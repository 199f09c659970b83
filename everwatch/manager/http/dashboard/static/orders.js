// Orders to observers and services. They go by id, since a name can pass to another observer.

import { action, confirmed } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";

const NAMED = 50;

export const chosen = (observers) => ({
  ids: observers.map(({ id }) => id),
  names: observers.map(({ name }) => name),
});

/** `choose` gives the `ids` and the first `names`. With `ask`, every order is confirmed. */
export function orderButton(verb, choose, { key = verb, ask, done } = {}) {
  const text = verb[0].toUpperCase() + verb.slice(1);
  async function act(stillHere) {
    const { ids, names } = await choose();
    if (!stillHere()) return null;
    if (!ids.length) return [`Nothing to ${verb}`, "warn"];
    const whom = ids.length === 1 ? names[0] : count(ids.length, "observer");
    const consequence = [
      ids.length > 1 && nameList(names.slice(0, NAMED), ids.length),
      verb === "stop" && h("p", "A stop is final. To be able to start again, pause instead."),
    ];
    if (ask || verb === "stop") {
      if (!(await confirmed(`${text} ${whom}?`, consequence, text))) return null;
    }
    const reply = await call("POST", "orders", { verb, ids });
    done?.();
    return news(verb, whom, ids.length, reply);
  }
  return action(text, act, { key, danger: verb === "stop" });
}

function nameList(names, total) {
  const rest = total > names.length && h("li.muted", `and ${number(total - names.length)} more`);
  return h("ul.names", [...names.map((name) => h("li", name)), rest]);
}

function news(verb, whom, total, { changed, paused, ended, stopped }) {
  const obeying = changed - paused - ended;
  if (obeying === total) return [`Ordered ${whom} to ${verb}`];
  const others = [
    [paused, "paused until resumed"],
    [ended, "ended, and will not run"],
    [stopped, "already stopped"],
    [total - changed - stopped, "left unchanged"],
  ].filter(([many]) => many > 0);
  if (total === 1) return [`Nothing to ${verb}: ${whom} is ${others[0][1]}`, "warn"];
  const rest = others.map(([many, why]) => `${number(many)} ${why}`).join("; ");
  return [`Ordered ${number(obeying)} of ${whom} to ${verb}; ${rest}`, "warn"];
}

export function drainButton({ name, status, running, stranded, uncovered }) {
  const path = `services/${encodeURIComponent(name)}/drain`;
  async function drain() {
    const consequence = [
      h("p", `It takes no more work, and hands on ${count(running - stranded, "observer")}.`),
      stranded > 0 && h("p.error", `${count(stranded, "observer")} cannot move: ${uncovered}.`),
    ];
    if (!(await confirmed(`Drain ${name}?`, consequence, "Drain"))) return null;
    await call("POST", path);
    return stranded ? [`Draining ${name}, but ${uncovered}`, "warn"] : [`Draining ${name}`];
  }
  async function undo() {
    await call("DELETE", path);
    return [`${name} is no longer told to drain`];
  }
  const [text, act] = status.startsWith("drain") ? ["Undrain", undo] : ["Drain", drain];
  return action(text, act, { "aria-label": `${text} ${name}` });
}
