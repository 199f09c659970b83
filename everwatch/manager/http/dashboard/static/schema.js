// Form fields from a JSON Schema. They turn text into the schema's types; the manager validates.

import { parse } from "./api.js";
import { h } from "./dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

/** A labelled control. `path` is its place in the entry, and `read` gives undefined if empty. */
export function field(path, label, control, { hint, required, convert = (text) => text } = {}) {
  const id = `field-${encodeURIComponent(path)}`;
  const error = h("p.error", { id: `${id}-error` });
  Object.assign(control, { id, required: !!required, spellcheck: false });
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  const element = h(
    "div.field",
    h("div.line", h("label", { for: id }, label), required && h("span.hint", "required")),
    control,
    hint && h("p.hint", { id: `${id}-hint` }, hint),
    error,
  );
  const read = () => (control.value === "" ? undefined : convert(control.value));
  return { path, element, control, error, read };
}

/** The schemas that a value may match, with references followed and null left out. */
function alternatives(schema, root, depth = 0) {
  // A schema may refer to itself.
  if (depth > 10) return [{}];
  const target = schema.$ref && (root.$defs?.[schema.$ref.split("/").at(-1)] ?? {});
  const inner = target ? [target] : (schema.anyOf ?? schema.oneOf);
  const found = inner ? inner.flatMap((each) => alternatives(each, root, depth + 1)) : [schema];
  return found.filter((each) => each.type !== "null");
}

const show = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function fromJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${error.message}`);
  }
}

function listed(schema) {
  if (schema.type === "boolean") return [true, false];
  return schema.enum ?? (schema.const === undefined ? null : [schema.const]);
}

/** The control for one value, and the function that gives its text the right type. */
function editor(forms, fallback) {
  const types = new Set(forms.flatMap((form) => form.type));
  const placeholder = fallback == null ? "" : show(fallback);
  if (forms.every(listed)) {
    const choices = forms
      .flatMap(listed)
      .map((v) => h("option", { value: JSON.stringify(v) }, show(v)));
    const blank = h("option", { value: "" }, placeholder && `default (${placeholder})`);
    return [h("select", blank, choices), parse];
  }
  if ([...types].every((type) => ["string", "number", "integer"].includes(type))) {
    const numeric = types.has("number") || types.has("integer");
    const convert = (text) => (numeric && NUMBER.test(text.trim()) ? parse(text) : text);
    return [h("input", { placeholder }), convert];
  }
  if (types.has("string")) {
    const convert = (text) => (/^\s*[[{]/.test(text) ? fromJson(text) : text);
    return [h("textarea", { rows: 2, placeholder: "Text or JSON" }), convert];
  }
  const example = placeholder || (types.has("array") ? "[]" : "{}");
  return [h("textarea", { rows: 2, placeholder: `JSON, such as ${example}` }), fromJson];
}

/** One field for each parameter. A schema that names none but allows any gets one JSON field. */
export function parameterFields(root) {
  const [schema] = alternatives(root, root);
  const make = (path, label, property, required) => {
    const forms = alternatives(property, root);
    const [control, convert] = editor(forms, property.default);
    const hint = property.description ?? forms[0]?.description;
    return field(path, label, control, { hint, required, convert });
  };
  if (!schema.properties && schema.additionalProperties !== false) {
    return [make("params", "params", { type: "object" })];
  }
  const needed = (name) => schema.required?.includes(name) ?? false;
  return Object.entries(schema.properties ?? {})
    .sort(([a], [b]) => needed(b) - needed(a))
    .map(([name, property]) => make(`params.${name}`, name, property, needed(name)));
}
