// Changing the fleet: ask, call once, and tell what happened.

import { Problem, session } from "./api.js";
import { h, patch } from "./dom.js";

let fading;

export function toast(text, tone = "good") {
  const box = document.getElementById("toast");
  patch(box, h(`p.${tone}`, text));
  clearTimeout(fading);
  fading = setTimeout(() => patch(box), tone === "good" ? 5000 : 15_000);
}

export function confirmed(question, consequence, verb, tone = "bad") {
  const choices = [h("button", "Cancel"), h(`button.solid.${tone}`, { value: "yes" }, verb)];
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("h2", { id: "question" }, question),
    h("div.stack", consequence),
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

/** A question is about the page that asked it. */
export function cancelQuestions() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** Resolves once the page has been drawn anew, or could not be. */
export const redraw = () =>
  new Promise((detail) => dispatchEvent(new CustomEvent("refresh", { detail })));

/**
 * A handler that runs `act`, which resolves to the news as [text, tone], or to nothing.
 * The page takes no other action until it shows the outcome: a button may be about to change.
 */
export function acting(act) {
  return async (event) => {
    event.preventDefault();
    const page = event.currentTarget.closest("main > *");
    if (page.classList.contains("busy")) return;
    page.classList.add("busy");
    try {
      const news = await act(() => page.isConnected);
      if (news) toast(...news);
    } catch (problem) {
      toast(problem.message, "bad");
      if (!(problem instanceof Problem)) reportError(problem);
    }
    await redraw();
    page.classList.remove("busy");
  };
}

/** A button that only a writer sees. `act` can ask whether its page is still the one shown. */
export function action(text, act, { danger, ...attributes } = {}) {
  const kind = danger ? "button.danger" : "button";
  return session.canWrite && h(kind, { type: "button", onclick: acting(act), ...attributes }, text);
}

/** A double click's second half, or a held key, would land on what the first put in its place. */
function once(event) {
  const again = event.detail > 1 || (event.repeat && event.key === "Enter");
  if (!again || !event.target.closest?.("button:not(.step)")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["click", "keydown"]) addEventListener(type, once, { capture: true });
