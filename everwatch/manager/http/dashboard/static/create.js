// Creating one observer.

import { toast } from "./actions.js";
import { Problem, call, get, observerPath, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { empty, heading } from "./parts.js";
import { field, parameterFields } from "./schema.js";

export function createPage(root) {
  let ready = false;
  // Drawn once, since nothing should move under someone who is typing.
  return async () => {
    if (ready) return;
    const kinds = (await get("kinds")).items;
    ready = kinds.length > 0;
    const none = empty("Kinds come from services, and no service has started yet.");
    root.replaceChildren(heading("New observer"), ready ? createForm(kinds) : none);
  };
}

function readLabels(text) {
  const pairs = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [key, ...value] = line.split("=");
      if (!value.length) throw new Error(`Write "${line}" as key=value.`);
      return [key.trim(), value.join("=").trim()];
    });
  return Object.fromEntries(pairs);
}

function optionFields() {
  const line = (placeholder) => h("input", { placeholder });
  return [
    field("labels", "Labels", h("textarea", { rows: 2, placeholder: "such as site=a" }), {
      hint: "One key=value a line.",
      convert: readLabels,
    }),
    field("stall_after", "Stall after", line("such as 30s"), {
      hint: "Restart it when it has had no data for this long.",
    }),
    field("budget", "Budget", line(), { hint: "The rate budget that its starts draw on." }),
    field("subscribes", "Subscribes to", line("such as orders.*, prices.#"), {
      hint: "Topic patterns for its inbox.",
      convert: (text) => text.split(/[\s,]+/).filter(Boolean),
    }),
  ];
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
  const options = optionFields();
  const [about, box, failure] = [h("p.hint"), h("div.stack"), h("p.error", { role: "alert" })];
  const pending = h("input", { type: "checkbox" });
  let parameters;

  menu.onchange = () => {
    const kind = kinds[menu.selectedIndex];
    parameters = parameterFields(kind.params_schema);
    patch(about, kind.description);
    box.replaceChildren(...parameters.map(({ element }) => element));
    if (!parameters.length) box.append(h("p.hint", "This kind takes none."));
  };
  menu.onchange();

  function onsubmit(event) {
    event.preventDefault();
    submit(kinds[menu.selectedIndex], [name, ...parameters, ...options], pending.checked, failure);
  }
  return h(
    "form.card.padded.stack.create",
    { onsubmit, autocomplete: "off" },
    name.element,
    h("div.field", field("kind", "Kind", menu).element, about),
    h("fieldset", h("legend", "Parameters"), box),
    h(
      "fieldset",
      h("legend", "Options"),
      h(
        "div.stack",
        options.map(({ element }) => element),
      ),
    ),
    h("label.line", pending, "Accept it even if no service has room now"),
    failure,
    h("div.buttons", h("button.solid", "Create"), h("a.button", { href: "#/observers" }, "Cancel")),
  );
}

function readEntry(kind, fields) {
  const entry = { kind: kind.name, pool: kind.pool, params: {} };
  const errors = [];
  for (const { path, read } of fields) {
    const [holder, key] = path.startsWith("params.")
      ? [entry.params, path.slice(7)]
      : [entry, path];
    try {
      holder[key] = read();
    } catch ({ message }) {
      errors.push({ field: path, message });
    }
  }
  if (errors.length) throw new Problem(422, "", errors);
  return entry;
}

async function submit(kind, fields, allow_pending, failure) {
  try {
    const entry = readEntry(kind, fields);
    const { name } = await call("POST", withQuery("observers", { allow_pending }), entry);
    toast(`Created ${name}`);
    location.hash = `#/${observerPath(name)}`;
  } catch (problem) {
    const owner = (error) => fields.find(({ path }) => `${error.field}.`.startsWith(`${path}.`));
    for (const each of fields) {
      const own = problem.errors.filter((error) => owner(error) === each);
      patch(each.error, own.map(({ message }) => message).join("; "));
      each.control.setAttribute("aria-invalid", own.length > 0);
    }
    const explained = problem.errors.length > 0 && problem.errors.every(owner);
    patch(failure, !explained && problem.message);
    fields.find(({ error }) => error.hasChildNodes())?.control.focus();
  }
}
