// The box in which a filter is typed. It completes functions, and the fields and values that the broker has seen.
import { fill, h } from "./dom.js";
import { clip, percent } from "./format.js";

/** @typedef {{text: string, note: string, start: number}} Completion `text` replaces all from `start` to the caret. */

const mostCompletions = 8;
const comparison = /\s*(?:==?|!=|<>|[<>]=?)\s*("[^"]*|'[^']*|[\w.-]*)$/;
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
    .map((each) => ({ text: each.replace(/\(.*/, "("), note: each.includes("(") ? each : "", start: before.length - typed.length }));
}

/**
 * @param {string} before The text before the caret.
 * @param {Wire.FieldSeen[]} fields
 * @returns {Completion[]}
 */
function complete(before, fields) {
  const compared = comparison.exec(before);
  if (compared) {
    const typed = compared[1];
    const left = before.slice(0, compared.index);
    const field = fields.find((each) => left.endsWith(each.field) && !/[\w.]$/.test(left.slice(0, -each.field.length)));
    /** @param {string} text */
    const bare = (text) => text.replace(/^["']/, "").toLowerCase();
    return (field?.values ?? []).filter((value) => value !== typed && bare(value).startsWith(bare(typed)))
      .map((text) => ({ text, note: "", start: before.length - typed.length }));
  }
  const typed = fieldBegun.exec(before)?.[1];
  if (typed === undefined || fields.some(({ field }) => field === typed)) return [];
  /** @param {Wire.FieldSeen} seen */
  const position = (seen) => seen.field.toLowerCase().indexOf(typed.toLowerCase());
  return fields.filter((seen) => position(seen) >= 0).sort((a, b) => Math.sign(position(a)) - Math.sign(position(b))).map((seen) => ({
    text: seen.field, start: before.length - typed.length,
    note: [seen.description || seen.types?.join(" or "), seen.share < 0.995 && `in ${percent(seen.share)}`, clip(seen.values?.slice(0, 3).join(", ") ?? "", 40)].filter(Boolean).join(" · "),
  }));
}

export class FilterBox {
  /** @type {Wire.FieldSeen[]} */
  fields = [];
  input = h("input", {
    id: "filter-box", type: "text", role: "combobox", placeholder: 'origin == "SFO" && delay > 30', "aria-label": "Filter",
    "aria-autocomplete": "list", "aria-controls": "completions", "aria-describedby": "verdict", "aria-expanded": false,
    autocomplete: "off", autocapitalize: "off", spellcheck: "false",
  });
  #list = h("ul", { id: "completions", role: "listbox", "aria-label": "Completions", onmousedown: (event) => event.preventDefault() });
  element = h("div", { class: "filter-box" }, this.input, this.#list);

  /** @type {Completion[]} */
  #offered = [];
  #active = -1;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.input.oninput = () => {
      this.#suggest();
      onChange();
    };
    this.input.onblur = () => this.#offer([]);
    this.input.onkeydown = (event) => this.#press(event);
  }

  #suggest() {
    const before = this.input.value.slice(0, this.input.selectionStart ?? 0);
    const builtIn = completeBuiltIn(before).slice(0, mostCompletions / 2);
    this.#offer([...complete(before, this.fields).slice(0, mostCompletions - builtIn.length), ...builtIn]);
  }

  /**
   * @param {Completion[]} offered
   * @param {number} active
   */
  #offer(offered, active = -1) {
    this.#offered = offered;
    this.#active = active;
    this.input.ariaExpanded = String(offered.length > 0);
    this.input.setAttribute("aria-activedescendant", active < 0 ? "" : `completion-${active}`);
    fill(this.#list, offered.map((completion, i) =>
      h("li", { id: `completion-${i}`, role: "option", "aria-selected": i === active, onclick: () => this.#accept(completion) },
        h("code", {}, completion.text), h("small", {}, completion.note))));
  }

  /** @param {Completion} completion */
  #accept({ text, start }) {
    this.input.setRangeText(text, start, this.input.selectionStart ?? start, "end");
    this.#offer([]);
    this.#onChange();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const n = this.#offered.length;
    const chosen = this.#offered[this.#active];
    if (event.key === "ArrowDown" && !n) this.#suggest();
    else if (event.key === "ArrowDown") this.#offer(this.#offered, (this.#active + 1) % n);
    else if (event.key === "ArrowUp" && n) this.#offer(this.#offered, (Math.max(this.#active, 0) + n - 1) % n);
    else if (event.key === "Tab" && n && !event.shiftKey) this.#accept(chosen ?? this.#offered[0]);
    else if (event.key === "Enter" && chosen) this.#accept(chosen);
    else if (event.key === "Escape" && !n) this.input.blur();
    else if (event.key === "Enter" || event.key === "Escape") this.#offer([]);
    else return;
    event.preventDefault();
  }
}
