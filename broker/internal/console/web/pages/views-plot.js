// Plots the records that have a position. There is no map beneath them, since the console loads nothing from elsewhere.
import { fill, h, svg } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card } from "../lib/widgets.js";

/** @typedef {{key: string, cells: Map<string, string>}} Placed */
/** @typedef {{x: string, y: string, onEarth: boolean}} Axes */

const [width, height, margin] = [332, 280, 14];

/** The names of a position's two fields. Each pair has the same text before it, as in pos.lat and pos.lon. */
const pairs = [
  { y: /(?:^|[._])lat(?:itude)?$/i, x: /(?:^|[._])(?:lon|lng|long|longitude)$/i, onEarth: true },
  { y: /(?<=[a-z])Lat(?:itude)?$/, x: /(?<=[a-z])(?:Lon|Lng|Long|Longitude)$/, onEarth: true },
  { y: /(?:^|\.)coordinates\[1\]$/, x: /(?:^|\.)coordinates\[0\]$/, onEarth: true },
  { y: /(?:^|\.)y$/i, x: /(?:^|\.)x$/i, onEarth: false },
];

/**
 * @param {Placed[]} records
 * @returns {Axes | undefined}
 */
function findAxes(records) {
  const fields = [...new Set(records.flatMap(({ cells }) => [...cells.keys()]))];
  for (const pair of pairs) {
    for (const y of fields.filter((field) => pair.y.test(field))) {
      const x = fields.find((field) => pair.x.test(field) && field.replace(pair.x, "") === y.replace(pair.y, ""));
      if (x) return { x, y, onEarth: pair.onEarth };
    }
  }
  return undefined;
}

/**
 * Reads a cell, which XML and some publishers give as text.
 * @param {string | undefined} cell
 */
const numberIn = (cell) => Number(cell?.replace(/^"(.*)"$/, "$1").trim() || NaN);

/** @param {number} n */
const spell = (n) => String(Number(n.toPrecision(6)));

export class Plot {
  #drawing = svg("svg", { id: "plot", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The positions of the rows of the table" });
  #note = h("p", { class: "note" });
  element = card("Positions", this.#drawing, this.#note);

  /** @type {Axes | undefined} */
  #axes;
  /** What is in sight only grows, so that a point that stands still is drawn still. */
  #extent = { left: Infinity, right: -Infinity, bottom: Infinity, top: -Infinity };
  #onPick;

  /** @param {(key: string) => void} onPick */
  constructor(onPick) {
    this.#onPick = onPick;
  }

  forget() {
    this.#axes = undefined;
    this.#extent = { left: Infinity, right: -Infinity, bottom: Infinity, top: -Infinity };
  }

  /**
   * @param {Placed[]} records
   * @param {string} selected
   */
  show(records, selected) {
    const axes = (this.#axes ??= findAxes(records));
    const points = records.flatMap(({ key, cells }) => {
      const [x, y] = axes ? [numberIn(cells.get(axes.x)), numberIn(cells.get(axes.y))] : [NaN, NaN];
      return (axes?.onEarth ? Math.abs(x) <= 180 && Math.abs(y) <= 90 : Number.isFinite(x + y)) ? [{ key, x, y }] : [];
    });
    const e = this.#extent;
    for (const { x, y } of points) Object.assign(e, { left: Math.min(e.left, x), right: Math.max(e.right, x), bottom: Math.min(e.bottom, y), top: Math.max(e.top, y) });
    this.element.hidden = e.left > e.right;
    if (!axes || this.element.hidden) return fill(this.#drawing);

    const middle = { x: (e.left + e.right) / 2, y: (e.bottom + e.top) / 2 };
    const squeeze = axes.onEarth ? Math.max(0.1, Math.cos((middle.y * Math.PI) / 180)) : 1;
    const scale = 1 / (Math.max((squeeze * (e.right - e.left)) / (width - 2 * margin), (e.top - e.bottom) / (height - 2 * margin)) || 1);
    fill(this.#drawing, points.map(({ key, x, y }) => svg("circle", {
      "data-key": key, class: key === selected && "selected", r: key === selected ? 7 : 4, onclick: () => this.#onPick(key),
      cx: (width / 2 + scale * squeeze * (x - middle.x)).toFixed(1), cy: (height / 2 - scale * (y - middle.y)).toFixed(1),
    }, svg("title", {}, `${key.slice(1, -1)}: ${axes.y} ${y}, ${axes.x} ${x}`))));
    fill(this.#note, "Across: ", h("code", {}, axes.x), ` ${spell(e.left)} to ${spell(e.right)}. Up: `, h("code", {}, axes.y), ` ${spell(e.bottom)} to ${spell(e.top)}.`,
      points.length < records.length && ` Rows with no position: ${count(records.length - points.length)}.`);
  }
}
