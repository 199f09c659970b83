// Building elements, and updating those on the page in place.

// Controls and direction overrides, which would be invisible or reorder the text around them.
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const PROPERTIES = ["onclick", "onchange", "oninput", "onsubmit", "checked", "indeterminate"];
// Text nodes that have missed an update.
const held = new Set();

function spelled(character) {
  const code = character.charCodeAt(0).toString(16).padStart(2, "0");
  return `\\${code.length > 2 ? "u" : "x"}${code}`;
}

function nodes(children) {
  const text = (value) => String(value).replaceAll("\r\n", "\n").replace(UNSEEN, spelled);
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(text(child))));
}

/** h("a.big", {href}, "text"). Strings always become text nodes; `key` identifies a list item. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || PROPERTIES.includes(name)) element[name] = value;
    else if (value != null && value !== false) set(element, name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function set(element, name, value) {
  // The Content-Security-Policy forbids the attribute, but not the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Make `parent` hold `children`, keeping the nodes that it has, and so focus and scroll. */
export function patch(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const wanted = nodes(children).map((fresh) => {
    const old = spare.get(identity(fresh))?.pop();
    return old ? update(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, fresh) {
  if (old === fresh) return old;
  if (old instanceof Text) {
    held.delete(old);
    if (old.data === fresh.data) return old;
    if (isSelected(old)) held.add(old);
    else old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  for (const name of PROPERTIES) if (name in fresh) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
  return old;
}

/** Text that someone is about to copy holds still. A button must say what it does, though. */
function isSelected(node) {
  const selection = getSelection();
  if (selection.isCollapsed || node.parentElement.closest("button, #toast")) return false;
  return selection.containsNode(node, true);
}

export function isHolding() {
  for (const node of held) if (!node.isConnected) held.delete(node);
  return held.size > 0;
}
