// Stored secrets. A value goes in, and never comes out.

import { acting, action, confirmed } from "./actions.js";
import { call, get, session, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { field } from "./fields.js";
import { count } from "./format.js";
import { card, empty, heading, since, table } from "./parts.js";

const PAGE = 100;
const pathOf = (name) => `secrets/${encodeURIComponent(name)}`;
const restarts = ({ restarted }) => `ordered ${count(restarted, "observer")} to restart`;

export function secretsPage(root, _, { after }) {
  const [title, form] = [heading("Secrets"), session.canWrite && secretForm()];
  patch(root, title, form);
  return async () => {
    const { items, next } = await get("secrets", { after, limit: PAGE });
    const columns = ["Name", "Changed", h("th.wide", "Key"), h("th", h("span.unseen", "Actions"))];
    const more = next && h("a.button", { href: withQuery("#/secrets", { after: next }) }, "Next");
    const body = items.length ? table(columns, items.map(row)) : empty("No secret is stored.");
    patch(root, title, form, card("Stored secrets", more, body));
  };
}

function row({ name, key_id, changed_at }) {
  async function remove() {
    const consequence = h("p", "The observers that run with it restart without it.");
    if (!(await confirmed(`Delete ${name}?`, consequence, "Delete"))) return null;
    return [`Deleted ${name}; ${restarts(await call("DELETE", pathOf(name)))}`];
  }
  return h(
    "tr",
    { key: name },
    h("td.text.name", name),
    h("td.muted", since(changed_at)),
    h("td.wide.muted.tight", key_id),
    h("td.end", action("Delete", remove, { danger: true, "aria-label": `Delete ${name}` })),
  );
}

function secretForm() {
  const name = field("name", "Name", h("input"), {
    required: true,
    hint: "A parameter reads it as ${secret:name}. Setting it restarts the observers that list it.",
  });
  // Not a password field, which would drop the line breaks of a key.
  const value = field("value", "Value", h("textarea.secret", { rows: 2 }), { required: true });
  const onsubmit = acting(async () => {
    const reply = await call("PUT", pathOf(name.control.value.trim()), { value: value.read() });
    form.reset();
    return [`Stored ${reply.name}; ${restarts(reply)}`];
  });
  const form = h(
    "form.card.padded.stack",
    { onsubmit, autocomplete: "off" },
    h("div.columns", name.element, value.element),
    h("div.buttons", h("button.solid", "Set secret")),
  );
  return form;
}
