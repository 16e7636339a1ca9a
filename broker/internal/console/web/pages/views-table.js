// The table of a watch. A row keeps its element for as long as it lasts, so that a change shows where it happens.
import { fill, h } from "../lib/dom.js";
import { countOf } from "../lib/format.js";
import { wholeMessage } from "../lib/message.js";
import { badge, card } from "../lib/widgets.js";
import { Plot } from "./views-plot.js";

/** @typedef {{key: string, cells: Map<string, string>, record: Wire.Shown, element: HTMLElement, left?: {reason: string, at: number}}} Entry */

const mostColumns = 8;
/** So many rows that have left stay in sight for so long. */
const [mostLeaving, leavingTime] = [8, 1500];
/** These bound what is remembered for completions. */
const [mostFields, mostValues] = [64, 200];

/** @type {Record<string, string>} */
const reasons = { filter: "no longer matches", rights: "beyond your login's filter", full: "the view is full" };
const byKey = new Intl.Collator("en", { numeric: true }).compare;

export class Records {
  #head = h("tr");
  #body = h("tbody", { onkeydown: this.#press.bind(this) });
  #more = h("p", { class: "note" });
  table = h("div", { id: "records" }, h("div", { class: "scroll" }, h("table", { class: "grid" }, h("thead", {}, this.#head), this.#body)), this.#more);
  #record = h("div", { id: "record" });
  detail = card("Record", this.#record);
  #plot = new Plot((key) => this.#select(key));
  plot = this.#plot.element;

  /** @type {Map<string, Entry>} */
  #entries = new Map();
  /** @type {Map<string, Set<string>>} The fields that the view's records have had, and their values. */
  #seen = new Map();
  /** @type {string[]} */
  #keyFields = [];
  /** @type {string[]} */
  #columns = [];
  #filter = "";
  #selected = "";

  /** The number of rows that still match. */
  get size() {
    return this.#present().length;
  }

  /** @returns {Wire.FieldSeen[]} */
  get fields() {
    return [...this.#seen].map(([field, values]) => ({ field, types: null, share: 1, values: [...values].slice(0, 3) }));
  }

  /** @param {string} field */
  valuesOf(field) {
    return [...(this.#seen.get(field) ?? [])].sort(byKey);
  }

  /**
   * Starts on another view.
   * @param {string[]} fields
   */
  setKey(fields) {
    this.#keyFields = fields;
    this.#seen.clear();
    this.#selected = "";
  }

  /** @param {string} filter */
  begin(filter) {
    this.#filter = filter;
    this.apply({ reset: true, ready: false, matching: 0 });
  }

  /** Marks the rows as no longer current, until the next snapshot is whole. */
  freeze() {
    for (const element of [this.table, this.plot, this.detail]) element.classList.add("stale");
  }

  /** @param {Wire.TableFrame} frame */
  apply({ reset, left = {}, rows = {}, ready }) {
    if (reset) {
      this.#entries.clear();
      this.#body.replaceChildren();
      this.#plot.forget();
    }
    const settled = !this.table.classList.contains("stale");
    for (const element of [this.table, this.plot, this.detail]) element.classList.toggle("stale", !ready);
    /** @type {Set<Entry>} */
    const changed = new Set();
    for (const [key, reason] of Object.entries(left)) {
      const entry = this.#entries.get(key);
      if (entry) changed.add(Object.assign(entry, { left: { reason: reasons[reason] ?? reason, at: performance.now() } }));
    }
    for (const [key, row] of Object.entries(rows)) changed.add(this.#put(key, row, settled));
    this.#dropLeft();
    for (const entry of this.#chooseColumns() ? this.#entries.values() : changed) this.#draw(entry);
    this.#arrange();
    this.#showSelected();
  }

  #present() {
    return [...this.#entries.values()].filter((entry) => !entry.left);
  }

  /**
   * @param {string} key
   * @param {Wire.Row} row
   * @param {boolean} flash
   */
  #put(key, { cells, record }, flash) {
    const before = this.#entries.get(key);
    const element = before?.element ?? h("tr", { "data-key": key, tabindex: -1, onclick: () => this.#select(key), onfocus: () => this.#select(key) });
    /** @type {Entry} */
    const entry = { key, cells: new Map(cells?.map(({ field, value }) => [field, value])), record, element };
    this.#entries.set(key, entry);
    for (const { field, value, cut } of cells ?? []) {
      if (!this.#seen.has(field) && this.#seen.size < mostFields) this.#seen.set(field, new Set());
      const values = this.#seen.get(field);
      if (values && !cut && values.size < mostValues) values.add(value);
    }
    if (flash && !matchMedia("(prefers-reduced-motion)").matches) {
      element.animate({ background: [before && !before.left ? "var(--warn-wash)" : "var(--good-wash)", "transparent"] }, 1200);
    }
    return entry;
  }

  #dropLeft() {
    const leaving = [...this.#entries.values()].filter(({ left }) => left).sort((a, b) => (b.left?.at ?? 0) - (a.left?.at ?? 0));
    leaving.forEach(({ key, element, left }, i) => {
      if (i < mostLeaving && performance.now() - (left?.at ?? 0) < leavingTime) return;
      element.remove();
      this.#entries.delete(key);
    });
  }

  /** Puts first the fields that the filter names, and reports whether the columns have changed. */
  #chooseColumns() {
    const words = new Set(this.#filter.split(/[\s()=!<>&|,+*/%-]+/));
    const all = [...new Set([...this.#entries.values()].flatMap(({ cells }) => [...cells.keys()]))].filter((field) => !this.#keyFields.includes(field));
    // Columns stay where they are while rows come and go.
    const known = [...this.#seen.keys()];
    /** @param {string} field */
    const place = (field) => (words.has(field) ? 0 : 2 * mostFields) + (known.includes(field) ? known.indexOf(field) : mostFields);
    const columns = all.sort((a, b) => place(a) - place(b)).slice(0, mostColumns);
    fill(this.#more, all.length > columns.length && `Pick a row to see its other fields: ${countOf(columns.length, "column")} of ${all.length} are shown.`);
    fill(this.#head, this.#entries.size > 0 && [this.#keyFields.join(", "), ...columns, ""].map((title) => h("th", { scope: "col" }, title)));
    const changed = columns.join("\n") !== this.#columns.join("\n");
    this.#columns = columns;
    return changed;
  }

  /** @param {Entry} entry */
  #draw({ key, cells, element, left }) {
    element.classList.toggle("left", Boolean(left));
    fill(element, h("th", { scope: "row" }, key.slice(1, -1)),
      this.#columns.map((field) => h("td", { title: cells.get(field) }, cells.get(field))), h("td", {}, left && badge(left.reason, "bad")));
  }

  /** Puts new rows in the order of their keys, and moves none of the others. */
  #arrange() {
    /** @type {HTMLElement | undefined} */
    let last;
    for (const { element } of [...this.#entries.values()].sort((a, b) => byKey(a.key, b.key))) {
      if (!element.parentNode) this.#body.insertBefore(element, last ? last.nextSibling : this.#body.firstChild);
      element.tabIndex = last ? -1 : 0;
      last = element;
    }
  }

  /** @param {string} key */
  #select(key) {
    this.#selected = key;
    this.#showSelected();
  }

  #showSelected() {
    const entry = this.#entries.get(this.#selected);
    for (const { key, element } of this.#entries.values()) element.classList.toggle("selected", key === this.#selected);
    fill(this.#record, entry && !entry.left ? wholeMessage(entry.record)
      : h("i", {}, this.#selected ? `${this.#selected.slice(1, -1)} is no longer in the table.` : "Pick a row to see its record."));
    this.#plot.show(this.#present(), this.#selected);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const row = document.activeElement;
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
  }
}
