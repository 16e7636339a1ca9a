// The filter page: type a filter, see what it matches and why, and copy the code that subscribes to it.
import { call, poll, reasonOf, Refusal, snippets } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { badge, card, copier, heading, lacking, link, spaces } from "../lib/widgets.js";
import { FilterBox } from "../lib/filter-box.js";
import { Matches } from "./filter-matches.js";

/** @import { Page } from "../lib/widgets.js" */

const typingPause = 250;

/** @param {Page} page */
export function showFilter({ root, query, may, signal }) {
  const space = query.get("space") ?? "events";
  root.append(heading("Try a filter", "Say what you want, in expr or SQL spelling. This is all that a subscriber ever declares.", spaces("filter", space)));
  if (!may("subscriber")) return root.append(lacking("subscriber"));

  let [timer, trying] = [0, new AbortController()];
  const changed = () => {
    clearTimeout(timer);
    timer = setTimeout(tryFilter, typingPause);
  };
  const box = new FilterBox(changed);
  const verdict = h("div", { id: "verdict", role: "status" });
  const ideas = h("div", { class: "chips" });
  const everywhere = h("input", { type: "checkbox", onchange: changed });
  const why = new Why(space, () => box.input.value, signal);
  const matches = new Matches((match, byUser) => why.pick(match, byUser));
  const code = new Code();
  root.append(
    h("section", { class: "card" }, box.element, verdict,
      h("div", { class: "toolbar" }, ideas, space === "events" && h("label", {}, everywhere, " From linked sites too"))),
    h("div", { class: "split wide" }, card("Live matches", matches.element),
      h("div", { class: "stack" }, card("Why it matches, or does not", why.element), card("Subscribe to it", code.element))));

  async function tryFilter() {
    if (signal.aborted) return;
    trying.abort();
    trying = new AbortController();
    const attempt = AbortSignal.any([signal, trying.signal]);
    const wish = { filter: box.input.value, space, everywhere: everywhere.checked };
    history.replaceState(null, "", link("filter", { space: query.get("space") ?? "", q: wish.filter }));
    matches.clear();
    code.show([]);
    box.input.ariaInvalid = "false";
    if (!wish.filter.trim()) return fill(verdict);
    try {
      fill(verdict, describe(await call("coppice.api.explain", { space, filter: wish.filter }, attempt)));
      void matches.follow(wish, attempt);
      void why.explain();
      code.show(await snippets(wish, attempt));
    } catch (error) {
      if (attempt.aborted) return;
      box.input.ariaInvalid = "true";
      fill(verdict, pointAt(wish.filter, error));
    }
  }

  poll(signal, async () => {
    box.fields = (await call("coppice.api.tree.fields", { space }, signal)).fields ?? [];
    if (ideas.childElementCount > 1) return;
    fill(ideas, [...suggestions(box.fields), "true"].map((filter) => h("button", { type: "button", class: "idea", onclick: () => {
      box.input.value = filter;
      void tryFilter();
    } }, filter)));
  });
  box.input.value = query.get("q") ?? "";
  box.input.focus();
  void tryFilter();
}

/**
 * Makes up a few filters that today's traffic would match.
 * @param {Wire.FieldSeen[]} fields
 */
function suggestions(fields) {
  /** @type {(type: string, operator: string) => string[]} */
  const about = (type, operator) => fields
    .filter(({ field, types, values }) => !field.startsWith("$") && field !== "id" && types?.[0] === type && values?.length && values[0].length < 24)
    .slice(0, 2).map(({ field, values }) => `${field} ${operator} ${values?.[0]}`);
  const [strings, numbers] = [about("string", "=="), about("number", ">=")];
  return [strings[0], numbers[0], strings[1] && numbers[1] && `${strings[1]} && ${numbers[1]}`].filter(Boolean);
}

/** @param {Wire.Explanation} explanation */
function describe({ served, cover, sample, warnings }) {
  const sampled = sample ? sample.true + sample.false + sample.unknown : 0;
  return [
    sample && sampled > 0 && h("p", { class: "tally" }, h("progress", { value: sample.true, max: sampled, "aria-hidden": true }),
      `True for ${count(sample.true)} of ${count(sampled)} recent messages`, sample.unknown > 0 && `, and unknown for ${count(sample.unknown)}`),
    served && h("p", { class: "note" }, `It is served ${served}.`),
    cover && h("p", { class: "chips" }, cover.map((subject) => h("code", {}, subject))),
    ...(warnings ?? []).map((warning) => h("p", { class: "warning" }, warning)),
  ];
}

/**
 * Shows a filter's fault at the character where it lies.
 * @param {string} filter
 * @param {unknown} error
 */
function pointAt(filter, error) {
  const at = error instanceof Refusal && error.column ? error.column - 1 : -1;
  const characters = [...filter];
  return h("div", { class: "problem" },
    at >= 0 && h("pre", {}, characters.slice(0, at).join(""), h("mark", {}, characters[at] ?? " "), characters.slice(at + 1).join("")),
    h("p", {}, reasonOf(error)));
}

/**
 * Leaves out the headers that would have text read as something binary or packed.
 * @param {Wire.Match["headers"]} headers
 */
function asText(headers) {
  const binary = /^(content-encoding:.*(gzip|zstd)|[\w-]*content-?type:.*(proto|msgpack|messagepack|cbor))/i;
  return headers && Object.fromEntries(Object.entries(headers).filter(([name, values]) => !binary.test(`${name}:${values}`)));
}

/** Explains the filter, term by term, for one message. */
class Why {
  #payload = h("textarea", { id: "payload", rows: 3, spellcheck: "false", "aria-label": "Message to explain", placeholder: "Pick a match, or paste a message" });
  #terms = h("div", { id: "why" });
  element = h("div", {}, this.#payload, this.#terms);
  /** @type {Wire.Match["headers"]} */
  #headers;
  /**
   * The bytes of a binary or packed message. They are what is explained, until the user edits their decoding.
   * @type {Wire.Match["base64"]}
   */
  #bytes;
  #asked = 0;
  #chosen = false;

  /**
   * @param {string} space
   * @param {() => string} filter
   * @param {AbortSignal} signal
   */
  constructor(space, filter, signal) {
    this.space = space;
    this.filter = filter;
    this.signal = signal;
    this.#payload.oninput = () => {
      this.#chosen = this.#payload.value !== "";
      this.#bytes = undefined;
      this.#headers = this.#chosen ? asText(this.#headers) : undefined;
      void this.explain();
    };
  }

  /**
   * A match that the user did not pick never displaces a message that they chose or typed.
   * @param {Wire.Match} match
   * @param {boolean} byUser
   */
  pick({ payload, base64, headers, cut }, byUser) {
    if (this.#chosen && !byUser) return;
    this.#chosen = byUser;
    this.#payload.value = payload;
    this.#bytes = base64;
    this.#headers = base64 || !payload ? headers : asText(headers);
    if (cut && !base64) fill(this.#terms, h("p", { class: "warning" }, "Only the start of this message was sent to the page. Paste the whole to have it explained."));
    else void this.explain();
  }

  async explain() {
    const asked = ++this.#asked;
    const message = this.#bytes ? { base64: this.#bytes } : { payload: this.#payload.value };
    const request = { space: this.space, filter: this.filter(), ...message, headers: this.#headers };
    if (!request.filter.trim() || (!this.#payload.value && !request.headers)) return fill(this.#terms);
    const shown = await call("coppice.api.explain", request, this.signal).then(
      ({ terms, channel }) => [
        ...Object.entries(request.headers ?? {}).map(([name, values]) => h("p", { class: "note" }, h("code", {}, `${name}: ${values.join(", ")}`))),
        terms && listTerms([terms]), channel && h("p", { class: "note" }, "Its channel is ", h("code", {}, channel))],
      (error) => [h("p", { class: "problem" }, reasonOf(error))]);
    if (asked === this.#asked) fill(this.#terms, shown);
  }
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

/** Shows the snippets, one at a time. */
class Code {
  #names = h("div", { class: "switch", role: "group", "aria-label": "Language" });
  #text = h("pre", { id: "snippet" });
  #toolbar = h("div", { class: "toolbar" }, this.#names, copier(this.#text));
  element = h("div", {}, this.#toolbar, this.#text);
  #name = "";

  /** @param {Wire.Snippet[]} all */
  show(all) {
    const shown = all.find(({ name }) => name === this.#name) ?? all.at(0);
    this.#toolbar.hidden = !shown;
    fill(this.#text, shown?.code ?? h("i", {}, "The code appears once the filter is valid."));
    fill(this.#names, all.map(({ name }) => h("button", { type: "button", "aria-pressed": name === shown?.name, onclick: () => {
      this.#name = name;
      this.show(all);
    } }, name)));
  }
}
