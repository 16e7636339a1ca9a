// Builds the page. Every string becomes a text node or an attribute's value, and never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @param {Child[]} children */
function toNodes(children) {
  return children.flat(2).flatMap((child) => {
    if (child instanceof Node) return [child];
    return child || child === 0 ? [/** @type {Node} */ (document.createTextNode(String(child)))] : [];
  });
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (name.startsWith("aria-") && value !== undefined) element.setAttribute(name, String(value));
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * Makes an HTML element. A function among the attributes is a handler, such as onclick.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * Makes an SVG element.
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives parent these children by changing only what differs, so that a refresh keeps the focus, a selection and a
 * scroll position. Of the handlers, only onclick carries over.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const wanted = toNodes(children);
  wanted.forEach((node, i) => {
    const present = parent.childNodes[i];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (present instanceof Element && node instanceof Element) patch(present, node);
    else if (present.nodeValue !== node.nodeValue) present.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function patch(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  Reflect.set(present, "onclick", Reflect.get(wanted, "onclick"));
  fill(present, [...wanted.childNodes]);
}

/**
 * Finds a part of index.html.
 * @param {string} selector
 */
export function part(selector) {
  const found = document.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}
