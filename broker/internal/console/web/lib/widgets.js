// The pieces that pages share.
import { h, svg } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * What a page is given: where to draw, the address's parameters, the user's roles, and a signal that ends with it.
 * @typedef {{root: HTMLElement, query: URLSearchParams, may: (role: string) => boolean, signal: AbortSignal}} Page
 */

/**
 * The address of a page.
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function link(page, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `#${page}?${given}` : `#${page}`;
}

/**
 * @param {string} title
 * @param {string} lead
 * @param {Child[]} tools
 */
export function heading(title, lead, ...tools) {
  return h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, lead)), ...tools);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return h("section", { class: "card" }, h("h2", {}, title), ...children);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} note
 */
export function tile(label, value, note) {
  return h("div", { class: "tile" }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
}

/**
 * Says that there is nothing to show, and what to do next.
 * @param {string} title
 * @param {string} advice
 * @param {string[]} commands
 */
export function empty(title, advice, ...commands) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), commands.map((command) => h("code", {}, command)));
}

/** @param {string} role */
export function lacking(role) {
  return empty(`This needs the ${role} role`, "An admin can give it to your login, under users in the broker's configuration.");
}

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad" | "plain"} tone
 */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * A table, which becomes a list of cards on a phone. A title that begins with # marks a column of figures.
 * @param {string[]} titles
 * @param {Child[][]} rows
 */
export function table(titles, rows) {
  const columns = titles.map((title) => ({ title: title.replace("#", ""), class: title.startsWith("#") && "figure" }));
  /** @param {Child[]} row */
  const cells = (row) => row.map((cell, i) => h("td", { class: columns[i].class, "data-title": columns[i].title }, h("div", {}, cell)));
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map((column) => h("th", { scope: "col", class: column.class }, column.title)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells(row)))));
}

/**
 * Links between the spaces, within one page.
 * @param {string} page
 * @param {string} current
 */
export function spaces(page, current) {
  return h("div", { class: "switch", role: "group", "aria-label": "Space" }, ["events", "objects", "bids"].map((space) =>
    h("a", { href: link(page, { space }), "aria-current": space === current }, space)));
}

/**
 * Draws recent values, the latest at the right.
 * @param {number[]} values
 */
export function sparkline(values) {
  const most = Math.max(...values, 1) * 1.1;
  const points = values.map((value, i) => `${(100 * i) / Math.max(1, values.length - 1)},${20 - (19 * value) / most}`).join(" ");
  return svg("svg", { class: "sparkline", viewBox: "0 0 100 21", preserveAspectRatio: "none", "aria-hidden": true },
    svg("polygon", { points: `0,21 ${points} 100,21` }), svg("polyline", { points }));
}

/**
 * A button that copies the text of an element. Where a browser has no clipboard for plain HTTP, it selects the text.
 * @param {HTMLElement} source
 */
export function copier(source) {
  const button = h("button", { type: "button", class: "copy", "aria-live": "polite" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}
