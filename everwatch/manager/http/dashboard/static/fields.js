// Labelled controls that turn text into values. The manager validates them.

import { parse } from "./api.js";
import { h, patch } from "./dom.js";

export const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function fromJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${error.message}`);
  }
}

/** For text of any number of lines. Enter submits while there is one, and Shift+Enter adds one. */
export function textBox(placeholder) {
  const box = h("textarea.text", { rows: 1, placeholder: placeholder || " " });
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (box.value.includes("\n")) return;
    event.preventDefault();
    box.form.requestSubmit();
  };
  return box;
}

export function menu(choices, fallback) {
  const option = (value) => h("option", { value: JSON.stringify(value) }, shown(value));
  return h("select", h("option", { value: "" }, fallback), choices.map(option));
}

/**
 * `path` is its place in the entry, and `read` gives undefined if it is empty.
 * Left as it was filled in, it gives back the very value, whatever `show` made of that.
 * With `mayBeEmpty`, a tick tells empty text from none.
 */
export function field(path, label, control, options = {}) {
  const { hint, required, mayBeEmpty, convert = (text) => text, show = shown } = options;
  const id = `field-${encodeURIComponent(path)}`;
  const error = h("p.error", { id: `${id}-error` });
  const blank = h("input", { type: "checkbox", "aria-describedby": `${id}-label` });
  Object.assign(control, { id, required: !!required && !mayBeEmpty, spellcheck: false });
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  const element = h(
    "div.field",
    h(
      "div.line",
      h("label", { for: id, id: `${id}-label` }, label),
      required && h("span.hint", "required"),
      mayBeEmpty && h("label.blank.hint", blank, "empty text"),
    ),
    control,
    hint && h("p.hint", { id: `${id}-hint` }, hint),
    error,
  );
  let filled;
  function fill(value) {
    control.value = value == null ? "" : show(value);
    blank.checked = value === "";
    filled = value === "" ? null : { value, text: control.value };
  }
  function read() {
    if (control.value === "" && blank.checked) return "";
    if (control.value === filled?.text) return filled.value;
    return control.value === "" ? undefined : convert(control.value, filled?.value);
  }
  return { path, element, control, error, fill, read };
}

const PATTERN = /^String should match pattern '(.*?)'(?:\. (.*))?$/s;

/** Puts each error under its field, and says whether all of them have found one. */
export function showErrors(fields, errors) {
  const holders = (error) => fields.filter(({ path }) => `${error.field}.`.startsWith(`${path}.`));
  const owner = (error) => holders(error).at(-1);
  for (const each of fields) {
    const own = errors.filter((error) => owner(error) === each);
    patch(each.error, own.map((error) => inWords(error, each.path)));
    each.control.setAttribute("aria-invalid", own.length > 0);
  }
  fields.find(({ error }) => error.hasChildNodes())?.control.focus();
  return errors.length > 0 && errors.every(owner);
}

function inWords({ field: place, message }, path) {
  const key = place.slice(path.length + 1);
  const [, pattern, meaning] = message.match(PATTERN) ?? [];
  const text = pattern ? `Not in the expected form. ${meaning ?? ""}` : message;
  return h("span", { title: pattern && `It must match ${pattern}` }, key && `${key}: `, text);
}
