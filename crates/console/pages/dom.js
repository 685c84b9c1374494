// Making elements and bringing them up to date. Strings only ever become text.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onsubmit", "onchange"];

/** Control characters and direction overrides, which could make text look like other text. */
const HIDDEN = /(?![\t\n])[\p{Cc}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @param {string} selector A tag and its classes, such as `td.number`.
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, attributes, children);
}

/**
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {string[]} classes
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, classes, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.classList.add(...classes);
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  // It holds the place, so that what follows is the same element whether or not this is shown.
  if (child === false || child === null || child === undefined) return [new Comment()];
  if (Array.isArray(child)) return child.flatMap(nodes);
  return [child instanceof Node ? child : document.createTextNode(visible(String(child)))];
}

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (hidden) => `\\u{${hidden.charCodeAt(0).toString(16)}}`);
}

/**
 * Gives `parent` this content. What is the same stays, and so do the focus, the selection and
 * what has been typed or opened. Elements with different `data-key` are never taken for the same.
 * @param {Node} parent
 * @param {Child} content
 */
export function update(parent, content) {
  const wanted = nodes(content);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((node, place) => {
    const old = parent.childNodes[place];
    if (old?.nodeName === node.nodeName && keyOf(old) === keyOf(node)) adopt(old, node);
    else if (old instanceof Comment || (old && !keyOf(old) && !keyOf(node))) old.replaceWith(node);
    else parent.insertBefore(node, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {Node} old
 * @param {Node} node
 */
function adopt(old, node) {
  if (!isElement(old) || !isElement(node)) {
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes])
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy forbids the attribute, but not the property.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
    if (name === "value" && old instanceof HTMLInputElement) old.value = value;
    if (name === "selected" && old instanceof HTMLOptionElement) old.selected = true;
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(node, name));
  update(old, [...node.childNodes]);
}

/**
 * @param {Node} node
 * @returns {node is HTMLElement | SVGElement}
 */
function isElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}
