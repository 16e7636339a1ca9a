// Explains a filter, term by term, for one message and its headers.
import { call, reasonOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { persist } from "../lib/live.js";
import { headerLines } from "../lib/message.js";
import { badge } from "../lib/widgets.js";

/** Matches the headers that would have text read as something binary or packed. */
const encodingHeader = /^(content-encoding:.*(gzip|zstd)|[\w-]*content-?type:.*(proto|msgpack|messagepack|cbor))/i;

export class Why {
  #payload = h("textarea", { id: "payload", rows: 3, spellcheck: "false", "aria-label": "Message to explain", placeholder: "Pick a match, or paste a message" });
  #headers = h("textarea", { id: "headers", rows: 2, spellcheck: "false", "aria-label": "Its headers", placeholder: "Its headers, as Name: value, one a line" });
  #terms = h("div", { id: "why" });
  element = h("div", {}, this.#payload, this.#headers, this.#terms);

  /** The filter, or "" while it is not known to be valid. */
  #filter = "";
  /** @type {Wire.Shown | undefined} The match whose payload is in the box, unedited. */
  #match;
  /** Whether the user picked or typed the message, and whether they typed its headers. */
  #chosen = false;
  #ownHeaders = false;
  #asking = new AbortController();
  #space;
  #signal;

  /**
   * @param {string} space
   * @param {AbortSignal} signal
   */
  constructor(space, signal) {
    this.#space = space;
    this.#signal = signal;
    let amending = false;
    this.#payload.onbeforeinput = () => {
      amending = this.#payload.selectionEnd - this.#payload.selectionStart < this.#payload.value.length;
    };
    // A match's headers stay while its payload is amended, and go when that is replaced.
    this.#payload.oninput = () => {
      if (!this.#ownHeaders && !(amending && this.#payload.value)) this.#headers.value = "";
      else if (this.#match?.decoded) this.#headers.value = withoutEncoding(this.#headers.value.split("\n")).join("\n");
      amending = false;
      this.#match = undefined;
      this.#edited();
    };
    this.#headers.oninput = () => {
      this.#ownHeaders = this.#headers.value !== "";
      this.#edited();
    };
  }

  #edited() {
    this.#chosen = Boolean(this.#payload.value || this.#headers.value);
    this.#explain();
  }

  /** @param {string} filter */
  setFilter(filter) {
    this.#filter = filter;
    this.#explain();
  }

  /**
   * A match that the user did not pick never displaces a message that they chose or are typing.
   * @param {Wire.Shown} match
   * @param {boolean} byUser
   */
  pick(match, byUser) {
    if (!byUser && (this.#chosen || this.element.contains(document.activeElement))) return;
    this.#chosen = byUser;
    this.#match = match;
    this.#ownHeaders = false;
    this.#payload.value = match.payload;
    this.#headers.value = headerLines(match.headers);
    this.#explain();
  }

  #explain() {
    this.#asking.abort();
    this.#asking = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#asking.signal]);
    const match = this.#match;
    const lines = this.#headers.value.split("\n").filter((line) => line.trim());
    const broken = lines.find((line) => !/^[^\s:]+:/.test(line.trim()));
    if (!this.#filter || (!match && !this.#payload.value && !lines.length)) return fill(this.#terms);
    if (broken) return fill(this.#terms, h("p", { class: "problem" }, `“${broken}” is not a header; write it as Name: value.`));
    if (match && !match.base64 && (match.cut || match.unreadable)) {
      return fill(this.#terms, h("p", { class: "warning" }, "This message is too large to have been sent to the page whole. Paste the whole to have it explained."));
    }
    // A decoded match is explained by its bytes, until the user edits their text.
    const message = match?.base64 ? { base64: match.base64 } : { payload: match?.payload ?? this.#payload.value };
    const headers = parseHeaders(match?.decoded && !match.base64 ? withoutEncoding(lines) : lines);
    this.#terms.ariaBusy = "true";
    signal.onabort = () => (this.#terms.ariaBusy = null);
    /** @param {import("../lib/dom.js").Child[]} children */
    const show = (...children) => {
      this.#terms.ariaBusy = null;
      fill(this.#terms, ...children);
    };
    void persist(signal, async () => {
      const { terms, channel, warnings } = await call("coppice.api.explain", { space: this.#space, filter: this.#filter, ...message, headers }, signal);
      show(terms && listTerms([terms]), channel && h("p", { class: "note" }, "Its channel is ", h("code", {}, channel)),
        warnings?.filter((warning) => warning.startsWith("this message")).map((warning) => h("p", { class: "warning" }, warning)));
    }, (error) => show(h("p", { class: "problem" }, reasonOf(error))));
  }
}

/** @param {string[]} lines */
const withoutEncoding = (lines) => lines.filter((line) => !encodingHeader.test(line));

/** @param {string[]} lines */
function parseHeaders(lines) {
  /** @type {Map<string, string[]>} */
  const headers = new Map();
  for (const line of lines) {
    const name = line.slice(0, line.indexOf(":")).trim();
    headers.set(name, [...(headers.get(name) ?? []), line.slice(line.indexOf(":") + 1).trim()]);
  }
  return Object.fromEntries(headers);
}

/**
 * @param {Wire.Term[]} terms
 * @returns {HTMLElement}
 */
function listTerms(terms) {
  return h("ul", { class: "terms" }, terms.map(({ term, result, why, terms: inner }) =>
    h("li", {}, badge(result, result === "true" ? "good" : result === "false" ? "bad" : "warn"), " ", h("code", {}, term),
      why && h("small", {}, ` ${why}`), inner && listTerms(inner))));
}
