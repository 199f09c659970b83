// Calling a method that a running observer serves.

import { acting } from "./actions.js";
import { call, observerPath } from "./api.js";
import { h, patch } from "./dom.js";
import { fromJson } from "./fields.js";
import { json } from "./format.js";
import { card, scroller } from "./parts.js";

export function callCard(name) {
  const method = h("input", { "aria-label": "Method", placeholder: "Method", required: true });
  const data = h("input.grow", { "aria-label": "Data", placeholder: "Data, as JSON" });
  const outcome = h("div", { role: "status" });
  const onsubmit = acting(async () => {
    patch(outcome);
    try {
      const body = { method: method.value.trim(), data: data.value ? fromJson(data.value) : null };
      const { reply } = await call("POST", `${observerPath(name)}/calls`, body);
      patch(outcome, scroller("Reply", h("pre", json(reply))));
    } catch ({ message }) {
      patch(outcome, h("pre.error", message));
    }
  });
  const form = h("form.inline.padded", { onsubmit }, method, data, h("button", "Call"));
  return card("Call", "carried out at most once", form, outcome);
}
