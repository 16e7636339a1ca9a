// The box in which a filter is typed. It completes functions, and the fields and values that the broker has seen.
import { Refusal, reasonOf } from "./api.js";
import { fill, h } from "./dom.js";
import { clip, count, percent } from "./format.js";

/** @typedef {{text: string, note: string, start: number, rest: RegExp}} Completion `text` replaces all from `start` to the caret, and the `rest` of that word. */

const mostCompletions = 100;
const typingPause = 250;
/** A field's values are asked for again after this long. */
const valuesLast = 5000;
const comparison = /(?:\s*(?:==?|!=|<>|[<>]=?)|\s+(?:not\s+)?in\s*[[(](?:\s*(?:"(?:[^"\\]|\\.)*"|'[^']*'|[\w.-]+)\s*,)*)\s*("(?:[^"\\]|\\.)*|'[^']*|[\w.-]*)$/i;
const restOfField = /^[\p{L}\p{N}_$.]*/u;
const fieldBegun = /(?:^|[(!,]|&&|\|\||\b(?:and|or|not)\s)\s*([\p{L}\p{N}_$.`["\]@-]*)$/iu;
const wordBegun = /(?:^|[^\p{L}\p{N}_$.`"'])(\$?[a-z]+|\$)$/iu;
const quoted = /"(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`/g;

/** What the language has besides fields. A function is completed up to its bracket. */
const builtIns = [
  "$time", "$subject", "abs(number)", "all(array, condition)", "any(array, condition)", "ceil(number)", 'cidr(ip, "10.0.0.0/8")',
  "count(array, condition)", "date(text)", "distance(lat1, lon1, lat2, lon2)", "floor(number)", "has(field)", "len(value)", "lower(text)",
  "none(array, condition)", "number(text)", "one(array, condition)", "round(number)", "trim(text)", "unix(seconds)", "unixMilli(ms)",
  "upper(text)", "within(lat, lon, GeoJSON)",
];

/**
 * @param {string} before The text before the caret.
 * @returns {Completion[]}
 */
function completeBuiltIn(before) {
  const typed = wordBegun.exec(before)?.[1];
  if (!typed || /["'`]/.test(before.replace(quoted, ""))) return [];
  return builtIns.filter((each) => each !== typed && each.toLowerCase().startsWith(typed.toLowerCase()))
    .map((each) => ({ text: each.replace(/\(.*/, "("), note: each.includes("(") ? each : "", start: before.length - typed.length, rest: /^\w*\(?/ }));
}

/**
 * Finds the field whose value is being typed, and the value so far.
 * @param {string} before The text before the caret.
 * @param {Wire.FieldSeen[]} fields
 */
function valueBegun(before, fields) {
  const compared = comparison.exec(before);
  const left = before.slice(0, compared?.index);
  const field = fields.find((each) => left.endsWith(each.field) && !/[\w.]$/.test(left.slice(0, -each.field.length)));
  return compared && field && { field, typed: compared[1] };
}

/**
 * @param {string} before The text before the caret.
 * @param {string} typed
 * @param {string[]} values
 * @returns {Completion[]}
 */
function completeValue(before, typed, values) {
  /** @param {string} text */
  const bare = (text) => text.replace(/^["']/, "").toLowerCase();
  // A quote after the caret closes this value only if the quotes then pair up. Otherwise it opens a later one.
  const rest = typed.startsWith('"') ? /^(?:(?:[^"\\]|\\.)*"(?=(?:[^"]|"(?:[^"\\]|\\.)*")*$))?/
    : typed.startsWith("'") ? /^(?:[^']*'(?=(?:[^']|'[^']*')*$))?/ : /^(?:"(?:[^"\\]|\\.)*"|'[^']*'|[\w.-]*)/;
  return values.filter((value) => value !== typed && bare(value).startsWith(bare(typed)))
    .map((text) => ({ text, note: "", start: before.length - typed.length, rest }));
}

/**
 * @param {string} before The text before the caret.
 * @param {Wire.FieldSeen[]} fields
 * @returns {Completion[]}
 */
function completeField(before, fields) {
  if (/["']/.test(before.replace(quoted, "").replace(/\["[^"]*$/, ""))) return [];
  const typed = fieldBegun.exec(before)?.[1];
  if (typed === undefined || fields.some(({ field }) => field === typed)) return [];
  /** @param {Wire.FieldSeen} seen */
  const position = (seen) => seen.field.toLowerCase().indexOf(typed.toLowerCase());
  return fields.filter((seen) => position(seen) >= 0).sort((a, b) => Math.sign(position(a)) - Math.sign(position(b))).map((seen) => ({
    text: seen.field, start: before.length - typed.length, rest: restOfField,
    note: [seen.description || seen.types?.join(" or "), seen.share < 0.995 && `in ${percent(seen.share)}`, clip(seen.values?.slice(0, 3).join(", ") ?? "", 40)].filter(Boolean).join(" · "),
  }));
}

/**
 * Shows a filter's fault at the character where it lies.
 * @param {string} filter
 * @param {unknown} error
 */
export function pointAt(filter, error) {
  const at = error instanceof Refusal && error.column ? error.column - 1 : -1;
  const characters = [...filter];
  return h("div", { class: "problem" },
    at >= 0 && h("pre", {}, characters.slice(0, at).join(""), h("mark", {}, characters[at] ?? " "), characters.slice(at + 1).join("")),
    h("p", {}, reasonOf(error)));
}

export class FilterBox {
  /** @type {Wire.FieldSeen[]} */
  fields = [];
  input = h("input", {
    id: "filter-box", type: "text", role: "combobox", "aria-label": "Filter",
    "aria-autocomplete": "list", "aria-controls": "completions", "aria-describedby": "verdict", "aria-expanded": false,
    autocomplete: "off", autocapitalize: "off", spellcheck: "false",
  });
  #list = h("ul", { id: "completions", role: "listbox", "aria-label": "Completions", onmousedown: (event) => event.preventDefault() });
  element = h("div", { class: "filter-box" }, this.input, this.#list);

  /** @type {Completion[]} */
  #offered = [];
  #active = -1;
  #open = false;
  /** @type {{field: string, at: number, values: string[]} | undefined} */
  #known;
  #typing = 0;
  #onChange;
  #valuesOf;

  /**
   * @param {() => void} onChange It is called when typing pauses.
   * @param {(field: string) => Promise<string[]>} valuesOf
   * @param {string} placeholder
   */
  constructor(onChange, valuesOf, placeholder) {
    this.#onChange = () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(onChange, typingPause);
    };
    this.#valuesOf = valuesOf;
    this.input.placeholder = placeholder;
    this.input.oninput = () => {
      this.#suggest();
      this.#onChange();
    };
    this.input.onblur = this.input.onpointerdown = () => this.#close();
    this.input.onkeydown = (event) => this.#press(event);
  }

  #suggest() {
    this.#open = true;
    const before = this.input.value.slice(0, this.input.selectionStart ?? 0);
    const value = valueBegun(before, this.fields);
    this.#offer([...(value ? completeValue(before, value.typed, this.#values(value.field)) : completeField(before, this.fields)), ...completeBuiltIn(before)]);
  }

  /**
   * Returns the values that are known of a field, and offers more once they have been asked for.
   * @param {Wire.FieldSeen} seen
   */
  #values({ field, values }) {
    if (this.#known?.field === field && performance.now() - this.#known.at < valuesLast) return this.#known.values;
    const known = (this.#known = { field, at: performance.now(), values: this.#known?.field === field ? this.#known.values : (values ?? []) });
    this.#valuesOf(field).then((all) => {
      known.values = all;
      if (this.#open && this.#active < 0) this.#suggest();
    }, () => {}); // the commonest are offered meanwhile
    return known.values;
  }

  #close() {
    this.#open = false;
    this.#offer([]);
  }

  /** @param {Completion[]} all */
  #offer(all) {
    this.#offered = all.slice(0, mostCompletions);
    this.input.ariaExpanded = String(all.length > 0);
    fill(this.#list, this.#offered.map((completion, i) =>
      h("li", { id: `completion-${i}`, role: "option", onclick: () => this.#accept(completion) }, h("code", {}, completion.text), h("small", {}, completion.note))),
      all.length > mostCompletions && h("li", { role: "presentation" }, h("small", {}, `Type on for ${count(all.length - mostCompletions)} more`)));
    this.#activate(-1);
  }

  /** @param {number} active */
  #activate(active) {
    this.#active = active;
    this.input.setAttribute("aria-activedescendant", active < 0 ? "" : `completion-${active}`);
    this.#offered.forEach((_, i) => (this.#list.children[i].ariaSelected = String(i === active)));
    this.#list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Completion} completion */
  #accept({ text, start, rest }) {
    const caret = this.input.selectionEnd ?? start;
    this.input.setRangeText(text, start, caret + (rest.exec(this.input.value.slice(caret))?.[0].length ?? 0), "end");
    this.#close();
    this.#onChange();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const n = this.#offered.length;
    const chosen = this.#offered[this.#active];
    if (event.key === "ArrowDown" && !n) this.#suggest();
    else if (event.key === "ArrowDown") this.#activate((this.#active + 1) % n);
    else if (event.key === "ArrowUp" && n) this.#activate((Math.max(this.#active, 0) + n - 1) % n);
    else if (event.key === "Tab" && n && !event.shiftKey) this.#accept(chosen ?? this.#offered[0]);
    else if (event.key === "Enter" && chosen) this.#accept(chosen);
    else if (event.key === "Escape" && !n) this.input.blur();
    else if (event.key === "Enter" || event.key === "Escape") this.#close();
    else {
      if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key)) this.#close(); // the offers were for where the caret was
      return;
    }
    event.preventDefault();
  }
}
