// The pieces that pages share.
import { h, svg } from "./dom.js";
import { clip, count } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * What a page is given: where to draw, the address's parameters, who the user is, their roles, and a signal that ends with it.
 * @typedef {{root: HTMLElement, query: URLSearchParams, who: Wire.Who, may: (role: string) => boolean, signal: AbortSignal}} Page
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
 * @param {Child} value
 * @param {Child} note
 */
export function tile(label, value, note) {
  return h("div", { class: "tile" }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
}

/**
 * Says that there is nothing to show, and what to do next.
 * @param {string} title
 * @param {string} advice
 * @param {(string | false)[]} commands
 */
export function empty(title, advice, ...commands) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), commands.map((command) => command && h("code", {}, command)));
}

/** @param {string} role */
export function lacking(role) {
  return empty(`This needs the ${role} role`, "An admin can give it to your login, under users in the broker's configuration.");
}

/** @param {string} what */
export function unretained(what) {
  return h("section", { class: "card" }, empty("This broker keeps no messages", `${what} need retention.`, "coppice serve --retain 24h"));
}

/**
 * Stands where figures would be, for a login that may not see them.
 * @param {string} what
 * @param {Wire.Who} who
 */
export function withheld(what, { bound }) {
  return h("p", { class: "card withheld" }, `${what} are withheld, since your login sees only what matches `, h("code", {}, clip(bound, 160)));
}

/**
 * A list of names and values.
 * @param {([string, Child] | false | "" | undefined)[]} pairs
 */
export function facts(pairs) {
  return h("dl", { class: "facts" }, pairs.flatMap((pair) => (pair ? [h("dt", {}, pair[0]), h("dd", {}, pair[1])] : [])));
}

/**
 * @param {string} filter
 * @param {string} space
 */
export function filterLink(filter, space) {
  return h("a", { href: link("filter", { q: filter, space: ["objects", "bids"].includes(space) ? space : "" }) }, h("code", {}, clip(filter, 160)));
}

/** @param {number} n */
export const loss = (n) => (n ? badge(count(n), "bad") : "0");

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
