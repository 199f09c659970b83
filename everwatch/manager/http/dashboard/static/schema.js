// Form fields from a JSON Schema. They turn text into the schema's types; the manager validates.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { field, fromJson, menu, shown, textBox } from "./fields.js";
import { seconds } from "./format.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
const WHOLE = /^-?(0|[1-9]\d*)$/;
const NESTED = /^\s*[[{]/;

/** The schemas that a value may match, with references followed and null left out. */
function alternatives(schema, root, depth = 0) {
  // A schema may refer to itself.
  if (depth > 10) return [{}];
  const target = schema.$ref && (root.$defs?.[schema.$ref.split("/").at(-1)] ?? {});
  const inner = target ? [target] : (schema.anyOf ?? schema.oneOf);
  const found = inner ? inner.flatMap((each) => alternatives(each, root, depth + 1)) : [schema];
  return found.filter((each) => each.type !== "null");
}

const isDuration = (forms) => forms.some(({ pattern }) => pattern?.includes("(ms|s|m|h|d)"));
export const numeric = (text) => (NUMBER.test(text.trim()) ? parse(text) : text);

function listed(schema) {
  if (schema.type === "boolean") return [true, false];
  return schema.enum ?? (schema.const === undefined ? null : [schema.const]);
}

/** The control for one value, and the options of its field. */
function editor(forms, fallback) {
  const types = new Set(forms.flatMap((form) => form.type));
  const show = isDuration(forms) ? (value) => shown(seconds(value)) : shown;
  const placeholder = fallback == null ? "" : show(fallback);
  const stringify = (value) => JSON.stringify(value);
  if (forms.every(listed)) {
    const control = menu(forms.flatMap(listed), placeholder && `default (${placeholder})`);
    return [control, { convert: parse, show: stringify }];
  }
  if (isDuration(forms) || [...types].every((type) => ["number", "integer"].includes(type))) {
    return [h("input", { placeholder }), { convert: numeric, show }];
  }
  if (!types.has("string")) {
    const example = placeholder || (types.has("array") ? "[]" : "{}");
    const control = h("textarea", { rows: 2, placeholder: `JSON, such as ${example}` });
    return [control, { convert: fromJson, show: stringify }];
  }
  const nested = types.has("array") || types.has("object") || types.has(undefined);
  const digits = types.has("number") ? NUMBER : types.has("integer") && WHOLE;
  const isJson = (text) => (nested && NESTED.test(text)) || (digits && digits.test(text));
  // What was text that only looks like JSON stays text.
  const convert = (text, was) =>
    isJson(text) && !(typeof was === "string" && isJson(was)) ? fromJson(text) : text;
  return [textBox(nested ? "Text or JSON" : placeholder), { convert, mayBeEmpty: true }];
}

/** One field for each parameter. A schema that names none but allows any gets one JSON field. */
export function parameterFields(root) {
  const [schema] = alternatives(root, root);
  const make = (path, label, property, required) => {
    const forms = alternatives(property, root);
    const [control, options] = editor(forms, property.default);
    const hint = property.description ?? forms[0]?.description;
    return field(path, label, control, { hint, required, ...options });
  };
  if (!schema.properties && schema.additionalProperties !== false) {
    return [make("params", "params", { type: "object" })];
  }
  const needed = (name) => schema.required?.includes(name) ?? false;
  return Object.entries(schema.properties ?? {})
    .sort(([a], [b]) => needed(b) - needed(a))
    .map(([name, property]) => make(`params.${name}`, name, property, needed(name)));
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

function timed(value, schema, root) {
  const forms = schema ? alternatives(schema, root) : [];
  const inner = (pick) => forms.map(pick).find(Boolean);
  if (Array.isArray(value)) return value.map((each) => timed(each, inner((f) => f.items), root));
  if (value?.constructor !== Object) return isDuration(forms) ? seconds(value) : value;
  return mapValues(value, (each, key) => timed(each, inner((f) => f.properties?.[key]), root));
}

export function retryWithUnits(retry) {
  const change = (value, key) => {
    if (key === "intervals") return value?.map(seconds);
    return ["initial", "max", "reset_after"].includes(key) ? seconds(value) : value;
  };
  return mapValues(retry, (value, key) => change(value, key) ?? undefined);
}

/** An entry to be read, in which each duration has its unit. */
export function withUnits({ params, retry, stall_after, ...rest }, schema) {
  const times = { retry: retry && retryWithUnits(retry), stall_after: seconds(stall_after) };
  return { params: timed(params, schema, schema), ...times, ...rest };
}
