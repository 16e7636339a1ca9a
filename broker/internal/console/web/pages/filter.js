// The Filter page: type a filter, see what it matches and why, and copy the code that subscribes to it.
import { ask, call, reasonOf, refusedWith } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { FilterBox, pointAt } from "../lib/filter-box.js";
import { count } from "../lib/format.js";
import { persist, poll } from "../lib/live.js";
import { Snippets } from "../lib/snippets.js";
import { card, heading, lacking, link, spaces } from "../lib/widgets.js";
import { Matches } from "./filter-matches.js";
import { Why } from "./filter-why.js";

/** @import { Page } from "../lib/widgets.js" */

/** @param {Page} page */
export function showFilter({ root, query, may, signal }) {
  const space = query.get("space") ?? "events";
  root.append(heading("Try a filter", "Say what you want, in expr or SQL spelling. This is all that a subscriber ever declares.", spaces("filter", space)));
  if (!may("subscriber")) return root.append(lacking("subscriber"));

  let trying = new AbortController();
  /** @param {string} field */
  const valuesOf = async (field) => (await call("coppice.api.tree.fields", { space, field }, signal)).fields?.[0]?.values ?? [];
  const box = new FilterBox(tryFilter, valuesOf, 'origin == "SFO" && delay > 30');
  const verdict = h("div", { id: "verdict", role: "status" });
  const ideas = h("div", { class: "chips" });
  const everywhere = h("input", { id: "everywhere", type: "checkbox", onchange: tryFilter });
  const why = new Why(space, signal);
  const matches = new Matches((match, byUser) => why.pick(match, byUser), space === "events" && may("publisher"));
  const snippets = new Snippets();
  root.append(
    h("section", { class: "card" }, box.element, verdict,
      h("div", { class: "toolbar" }, ideas, space === "events" && h("label", {}, everywhere, " From linked sites too"))),
    h("div", { class: "split wide" }, card("Live matches", matches.element),
      h("div", { class: "stack" }, card("Why it matches, or does not", why.element), card("Subscribe to it", snippets.element))));

  function tryFilter() {
    if (signal.aborted) return;
    trying.abort();
    trying = new AbortController();
    const attempt = AbortSignal.any([signal, trying.signal]);
    const wish = { filter: box.input.value, space, everywhere: everywhere.checked };
    history.replaceState(null, "", link("filter", { space: query.get("space") ?? "", q: wish.filter }));
    matches.clear();
    snippets.show([]);
    why.setFilter("");
    fill(verdict);
    box.input.ariaInvalid = "false";
    if (!wish.filter.trim()) return;
    void persist(attempt, async () => {
      const [explanation, code] = await Promise.all([call("coppice.api.explain", { space, filter: wish.filter }, attempt), ask("snippets", wish, attempt)]);
      fill(verdict, describe(explanation));
      snippets.show(code);
      why.setFilter(wish.filter);
      void matches.follow(wish, explanation.warnings ?? [], attempt);
    }, (error, final) => {
      box.input.ariaInvalid = String(refusedWith(error, 400));
      fill(verdict, final ? pointAt(wish.filter, error) : h("p", { class: "warning" }, `Not checked yet: ${reasonOf(error)}. Trying again.`));
    });
  }

  poll(signal, async () => {
    box.fields = (await call("coppice.api.tree.fields", { space }, signal)).fields ?? [];
    if (ideas.childElementCount > 1) return;
    fill(ideas, [...suggestions(box.fields), "true"].map((filter) => h("button", { type: "button", class: "idea", onclick: () => {
      box.input.value = filter;
      tryFilter();
    } }, filter)));
  });
  box.input.value = query.get("q") ?? "";
  box.input.focus();
  tryFilter();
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
      `True for ${count(sample.true)} of ${count(sampled)} messages sampled before you typed it`, sample.unknown > 0 && `, and unknown for ${count(sample.unknown)}`),
    served && h("p", { class: "note" }, `It is served ${served}.`),
    cover && h("p", { class: "chips" }, cover.map((subject) => h("code", {}, subject))),
    ...(warnings ?? []).map((warning) => h("p", { class: "warning" }, warning)),
  ];
}
