// The form for an entry, which creating and editing share.

import { acting } from "./actions.js";
import { Problem } from "./api.js";
import { h, patch } from "./dom.js";
import { showErrors } from "./fields.js";

const PARAMETER = "params.";
const elements = (fields) => fields.map(({ element }) => element);

export function section(title, fields) {
  return h("fieldset", h("legend", title), h("div.columns", elements(fields)));
}

export function parameterSection(fields) {
  const body = fields.length ? elements(fields) : h("p.hint", "This kind takes none.");
  return h("fieldset", h("legend", "Parameters"), h("div.stack", body));
}

function placeOf(entry, path) {
  return path.startsWith(PARAMETER) ? [entry.params, path.slice(PARAMETER.length)] : [entry, path];
}

export function fillFields(fields, entry) {
  for (const { path, fill } of fields) {
    const [holder, key] = placeOf(entry, path);
    fill(Object.hasOwn(holder, key) ? holder[key] : undefined);
  }
}

/** `base` with what the fields hold. What has no field stays. */
export function readEntry(fields, base) {
  const entry = { ...base, params: { ...base.params } };
  const errors = [];
  for (const { path, read } of fields) {
    const [holder, key] = placeOf(entry, path);
    try {
      holder[key] = read();
    } catch ({ message }) {
      errors.push({ field: path, message });
    }
  }
  if (errors.length) throw new Problem(422, "", errors);
  return entry;
}

/** `submit` is an action that is given `allow_pending`. `fields` gives the present fields. */
export function entryForm({ fields, submit, verb, back }, ...body) {
  const failure = h("p.error", { role: "alert" });
  const pending = h("input", { type: "checkbox" });
  const onsubmit = acting(async (stillHere) => {
    showErrors(fields(), []);
    patch(failure);
    try {
      return await submit(pending.checked, stillHere);
    } catch (problem) {
      if (!(problem instanceof Problem) || !stillHere()) throw problem;
      patch(failure, !showErrors(fields(), problem.errors) && problem.message);
    }
  });
  return h(
    "form.card.padded.stack.entry",
    { onsubmit, autocomplete: "off" },
    body,
    h("label.line", pending, "Accept it even if no service has room now"),
    failure,
    h("div.buttons", h("button.solid", verb), h("a.button", { href: back }, "Cancel")),
  );
}
