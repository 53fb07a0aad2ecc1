// The only way onto the page. A string becomes a text node, made inert; nothing parses markup.

import { inert } from "./text.js";

const SVG = new Set(["svg", "path", "line"]);
const HANDLERS = ["onclick", "onkeydown", "onpointermove", "onpointerleave", "onblur"];

/** An element, as in h("a.mono", { href }, "text"). Children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) set(node, name, value);
  }
  node.append(...nodes(children));
  return node;
}

function set(node, name, value) {
  if (value == null || value === false) return;
  if (name.startsWith("on")) node[name] = value;
  else if (name === "style")
    Object.assign(node.style, value); // The CSP forbids the attribute.
  else node.setAttribute(name, value === true ? "" : inert(String(value)));
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(inert(String(child)))));
}

/** Makes these the children of `parent`, changing only what differs: focus and selection stay. */
export function show(parent, ...children) {
  patchChildren(parent, nodes(children));
}

function patchChildren(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, at) => (present[at] ? patch(present[at], node) : parent.append(node)));
  for (const extra of present.slice(wanted.length)) extra.remove();
}

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patchChildren(old, [...fresh.childNodes]);
}
