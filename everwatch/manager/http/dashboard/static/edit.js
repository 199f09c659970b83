// Changing an observer's entry. It keeps its state and its inbox.

import { confirmed } from "./actions.js";
import { call, get, observerPath } from "./api.js";
import { h, patch } from "./dom.js";
import { entryForm, fillFields, parameterSection, readEntry, section } from "./form.js";
import { json } from "./format.js";
import { groupFields, optionFields } from "./options.js";
import { empty, heading } from "./parts.js";
import { parameterFields, withUnits } from "./schema.js";

export function editPage(root, name) {
  let ready = false;
  return async () => {
    if (ready) return;
    try {
      const [stored, kinds] = await Promise.all([get(`${observerPath(name)}/entry`), get("kinds")]);
      if (ready) return;
      ready = true;
      root.replaceChildren(heading(`Edit ${stored.entry.name}`), editForm(stored, kinds.items));
    } catch (problem) {
      if (![404, 409, 422].includes(problem.status)) throw problem;
      patch(root, heading("Edit"), empty(problem.message));
    }
  };
}

function editForm({ revision, entry: whole }, kinds) {
  // Without `items`, a group keeps those that it has.
  const entry = { params: {}, ...whole, items: undefined };
  const { name, kind, pool = "default" } = entry;
  const schema = kinds.find((each) => each.name === kind && each.pool === pool)?.params_schema ?? {};
  const [parameters, options] = [parameterFields(schema), optionFields()];
  const layout = groupFields().slice(entry.per_observer ? 1 : 2);
  const fields = [...parameters, ...options, ...layout];
  const back = `#/${observerPath(name)}`;
  fillFields(fields, entry);

  async function submit(allow_pending, stillHere) {
    const edited = readEntry(fields, entry);
    const body = { observers: [edited], expect: { [name]: revision }, allow_pending };
    const [change] = (await call("POST", "apply", { ...body, dry_run: true })).changes;
    if (!change) return ["Nothing has changed", "warn"];
    const review = [
      differences(withUnits(entry, schema), withUnits(edited, schema)),
      h("p", `It keeps its state and its inbox, and ${change.restarts ? "restarts" : "does not restart"}.`),
    ];
    if (!stillHere() || !(await confirmed(`Change ${name}?`, review, "Save", "accent"))) return null;
    const { paused } = await call("POST", "apply", body);
    if (stillHere()) location.hash = back;
    return paused.length ? [`Saved ${name}, which stays paused`, "warn"] : [`Saved ${name}`];
  }
  return entryForm(
    { fields: () => fields, submit, verb: "Review changes", back },
    h("p.hint", `Kind ${kind}, in pool ${pool}. Leave a *** as it is to keep what it hides.`),
    parameterSection(parameters),
    section("Options", [...options, ...layout]),
  );
}

/** Each place where two values differ, as [path, before, after]. */
function changed(before, after, path = []) {
  const nested = [before, after].every((value) => value === undefined || value?.constructor === Object);
  const keys = nested ? [...new Set(Object.keys({ ...before, ...after }))] : [];
  if (keys.length) return keys.flatMap((key) => changed(before?.[key], after?.[key], [...path, key]));
  return JSON.stringify(before) === JSON.stringify(after) ? [] : [[path.join("."), before, after]];
}

function differences(before, after) {
  const side = (tag, value) => value !== undefined && h(tag, json(value));
  const row = ([path, was, is]) => h("li", h("b", path), side("del", was), side("ins", is));
  return h("ul.diff", { "aria-label": "Changes" }, changed(before, after).map(row));
}
