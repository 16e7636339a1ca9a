// Shows a message, as the broker has decoded it.
import { h } from "./dom.js";
import { bytes, clip } from "./format.js";
import { badge } from "./widgets.js";

/**
 * @param {Wire.Shown} message
 * @param {number} most The characters to show.
 */
export function payloadOf({ payload, size, decoded, unreadable, cut }, most = Infinity) {
  if (unreadable) return [h("i", {}, `${bytes(size)}, not shown: ${unreadable}`)];
  if (!payload) return [h("i", {}, "no payload")];
  return [...colour(clip(payload, most)), decoded && badge(decoded), cut && badge(`cut short, of ${bytes(size)}`, "warn")];
}

/**
 * Spells headers, one a line.
 * @param {Wire.Shown["headers"]} headers
 */
export function headerLines(headers = {}) {
  return Object.entries(headers).flatMap(([name, values]) => values.map((value) => `${name}: ${value}`)).join("\n");
}

/** @param {Wire.Shown} message */
export function wholeMessage(message) {
  return h("div", { class: "message" }, message.headers && h("pre", { class: "note" }, headerLines(message.headers)), h("pre", {}, payloadOf(message)));
}

/**
 * Colours JSON's keys, strings and numbers without parsing it, so that the text stays exactly as it was published.
 * @param {string} payload
 */
function colour(payload) {
  if (!/^\s*[[{]/.test(payload)) return [payload];
  return payload.split(/("(?:[^"\\]|\\.)*"(?:\s*:)?|-?\d[\d.eE+-]*)/).flatMap((token, i) =>
    i % 2 ? [h("span", { class: token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "number" }, token)] : [token, h("wbr")]);
}
