// Creating one observer.

import { get, observerPath, send, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { field } from "./fields.js";
import { entryForm, parameterSection, readEntry, section } from "./form.js";
import { groupFields, optionFields } from "./options.js";
import { empty, heading } from "./parts.js";
import { parameterFields } from "./schema.js";

export function createPage(root) {
  let ready = false;
  // Drawn once, since nothing should move under someone who is typing.
  return async () => {
    if (ready) return;
    const kinds = (await get("kinds")).items;
    if (ready) return;
    ready = kinds.length > 0;
    const none = empty("Kinds come from services, and no service has started yet.");
    root.replaceChildren(heading("New observer"), ready ? createForm(kinds) : none);
  };
}

/** A kind's fields, begun with what was typed into those of the same names. */
function carriedOver(kind, before) {
  const fields = parameterFields(kind.params_schema);
  for (const { path, control } of fields) {
    control.value = before.find((each) => each.path === path)?.control.value ?? "";
  }
  return fields;
}

function createForm(kinds) {
  const pools = new Set(kinds.map(({ pool }) => pool)).size > 1;
  const title = ({ name, pool }) => (pools ? `${name} (pool ${pool})` : name);
  const menu = h(
    "select",
    kinds.map((kind) => h("option", title(kind))),
  );
  const name = field("name", "Name", h("input"), {
    required: true,
    convert: (text) => text.trim(),
  });
  const [options, group, about, box] = [optionFields(), groupFields(), h("p.hint"), h("div")];
  const byKind = new Map();
  let kind;
  let parameters = [];

  menu.onchange = () => {
    kind = kinds[menu.selectedIndex];
    const known = byKind.get(kind);
    const typedIn = known?.some(({ control }) => control.value);
    byKind.set(kind, (parameters = typedIn ? known : carriedOver(kind, parameters)));
    patch(about, kind.description);
    box.replaceChildren(parameterSection(parameters));
  };
  menu.onchange();

  const fields = () => [name, ...parameters, ...options, ...group];
  async function submit(allow_pending, stillHere) {
    const entry = readEntry(fields(), { kind: kind.name, pool: kind.pool });
    const [status, made] = await send("POST", withQuery("observers", { allow_pending }), entry);
    if (stillHere()) location.hash = `#/${observerPath(made.name)}`;
    if (status === 201) return [`Created ${made.name}`];
    return [`${made.name} already exists with this entry, and is ${made.status}`, "warn"];
  }
  return entryForm(
    { fields, submit, verb: "Create", back: "#/observers" },
    name.element,
    h("div.field", field("kind", "Kind", menu).element, about),
    box,
    section("Options", options),
    section("Group", group),
  );
}
