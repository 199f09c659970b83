// Everything that changes the fleet, except creating: ask, call, and tell what happened.

import { call, observerPath, session } from "./api.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";

const DONE = { pause: "Paused", resume: "Resumed", restart: "Restarted", stop: "Stopped" };
let fading;

export function toast(text, tone = "good") {
  const box = document.getElementById("toast");
  patch(box, h(`p.${tone}`, text));
  clearTimeout(fading);
  fading = setTimeout(() => patch(box), tone === "bad" ? 15_000 : 5000);
}

function confirmed(question, consequence, verb) {
  const choices = [h("button", "Cancel"), h("button.solid.bad", { value: "yes" }, verb)];
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("h2", { id: "question" }, question),
    h("p", consequence),
    h("form.buttons", { method: "dialog" }, choices),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** A button that only a writer sees. `act` resolves to the news, or to nothing if called off. */
function action(text, act, { danger, ...attributes } = {}) {
  async function onclick() {
    try {
      const news = await act();
      if (news) toast(news);
    } catch (problem) {
      toast(problem.message, "bad");
    }
    dispatchEvent(new Event("refresh"));
  }
  const kind = danger ? "button.danger" : "button";
  return session.canWrite && h(kind, { type: "button", onclick, ...attributes }, text);
}

export function orderButton(verb, names, key = verb) {
  const text = verb[0].toUpperCase() + verb.slice(1);
  const whom = names.length === 1 ? names[0] : count(names.length, "observer");
  async function act() {
    const consequence = "A stop is final. To be able to start again, pause instead.";
    if (verb === "stop" && !(await confirmed(`Stop ${whom}?`, consequence, text))) return null;
    const { changed } = await call("POST", "orders", { verb, names });
    if (!changed) return `Nothing to ${verb}`;
    return `${DONE[verb]} ${changed === names.length ? whom : `${changed} of ${whom}`}`;
  }
  return action(text, act, { key, danger: verb === "stop" });
}

export function drainButton({ name, status, running }) {
  const path = `services/${encodeURIComponent(name)}/drain`;
  async function drain() {
    const consequence =
      `It takes no more work, and hands on its ${count(running, "observer")} ` +
      "as far as other services have room.";
    if (!(await confirmed(`Drain ${name}?`, consequence, "Drain"))) return null;
    await call("POST", path);
    return `Draining ${name}`;
  }
  async function undo() {
    await call("DELETE", path);
    return `${name} takes work again`;
  }
  const [text, act] = status === "alive" ? ["Drain", drain] : ["Undrain", undo];
  return action(text, act, { "aria-label": `${text} ${name}` });
}

/** Without `ids`, it replays every parked event. */
export function replayButton(name, ids) {
  return action(ids ? "Replay" : "Replay all", async () => {
    const replayed = await call("POST", `${observerPath(name)}/inbox/replay`, { ids });
    return `Replaying ${count(replayed.count, "event")}`;
  });
}
