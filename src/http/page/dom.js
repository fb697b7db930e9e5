// Builds and updates the document. Text from the daemon only ever becomes text nodes.

/**
 * @typedef {Node | string} Content
 * @typedef {"good" | "wait" | "bad" | "faint"} Tone
 */

/** @param {string} name A tag, and its classes behind dots. @param {Content[]} content */
export function element(name, ...content) {
  const [tag = "", ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length > 0) node.classList.add(...classes);
  node.append(...content);
  return node;
}

/** @param {string} tag @param {Record<string, string>} attributes @param {Node[]} content */
export function shape(tag, attributes, ...content) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...content);
  return node;
}

/** @param {Tone} tone @param {string} text */
export function badge(tone, text) {
  return element(`span.badge.${tone}`, text);
}

/** Lets `fill` know the node again at another place among its siblings. @param {string} key @param {HTMLElement} node */
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/**
 * Changes only what differs, so that a selection outlasts the updates around it.
 * @param {string} id @param {Content[]} content
 */
export function fill(id, ...content) {
  const node = document.getElementById(id);
  if (node) updateChildren(node, element("div", ...content));
}

/** Its key, or else its tag and its place among the siblings with that tag. @param {Node} parent */
function childrenByIdentity(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    [...parent.childNodes].map((child) => {
      const name = `${child.nodeName} ${child instanceof HTMLElement ? child.dataset.key : undefined}`;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${name} ${seen.get(name)}`, child];
    }),
  );
}

/** @param {Node} parent @param {Node} fresh */
function updateChildren(parent, fresh) {
  const [shown, wanted] = [childrenByIdentity(parent), childrenByIdentity(fresh)];
  for (const [identity, child] of shown) if (!wanted.has(identity)) child.remove();
  const selected = getSelection()?.anchorNode ?? null;
  let next = parent.firstChild;
  for (const [identity, model] of wanted) {
    const child = shown.get(identity) ?? model;
    if (!child.isEqualNode(model)) update(child, model);
    // Moving a node ends a selection in it, so its siblings move around it instead.
    if (child === next || child.contains(selected)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (node instanceof Element && model instanceof Element) {
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes) node.setAttribute(name, value);
    updateChildren(node, model);
  } else {
    node.nodeValue = model.nodeValue;
  }
}
