// Draws the sites around this one, with their links and what flows between them.
import { svg } from "../lib/dom.js";
import { clip } from "../lib/format.js";

/** @typedef {{from: string, to: string, kind: "link" | "down" | "feed" | "chain", label: string, stalled?: boolean}} Line */
/** @typedef {{x: number, y: number}} Point */

/** How far short of a site's centre an arrow lies. */
const clearance = 76;
/** How far each kind of line bows, so that those between two sites lie side by side. */
const bow = { link: 0, down: 0, feed: 52, chain: 112 };

/**
 * Puts this site in the middle, and each other as far out as it has hops, beyond those that it is reached through.
 * @param {string[][]} paths One from this site to each site, itself included.
 * @param {boolean} upright
 * @returns {Map<string, Point>}
 */
function spread(paths, upright) {
  const ends = paths.filter((path) => !paths.some((other) => other.slice(0, -1).includes(path[path.length - 1])));
  ends.sort((a, b) => a.join(" ").localeCompare(b.join(" ")));
  return new Map(paths.map((path) => {
    const name = path[path.length - 1];
    const beyond = ends.flatMap((end, i) => (end.includes(name) ? [i] : []));
    const angle = (upright ? Math.PI / 2 : 0) + (2 * Math.PI * beyond.reduce((sum, i) => sum + i, 0)) / (beyond.length * ends.length || 1);
    return [name, { x: (path.length - 1) * Math.cos(angle), y: (path.length - 1) * Math.sin(angle) }];
  }));
}

/**
 * @param {string} here
 * @param {string[][]} known The cheapest paths from here.
 * @param {Line[]} lines
 * @param {number} width
 */
export function drawMap(here, known, lines, width) {
  const names = [...new Set([here, ...lines.flatMap(({ from, to }) => [from, to])])];
  const points = spread(names.map((name) => known.find((path) => path.at(-1) === name) ?? [...new Set([here, name])]), width < 600);
  /** @param {"x" | "y"} axis */
  const extent = (axis) => {
    const all = [...points.values()].map((point) => point[axis]);
    return { middle: (Math.max(...all) + Math.min(...all)) / 2, size: Math.max(...all) - Math.min(...all) };
  };
  const [across, down] = [extent("x"), extent("y")];
  const hop = { x: Math.min(400, (width - 110) / across.size), y: Math.min(230, 640 / down.size) };
  const height = Math.round(Math.max(170, hop.y * down.size + 90));
  for (const point of points.values()) {
    point.x = width / 2 + hop.x * (point.x - across.middle);
    point.y = height / 2 + hop.y * (point.y - down.middle);
  }
  /** @param {string} name */
  const at = (name) => points.get(name) ?? { x: 0, y: 0 };
  const drawn = lines.map((line) => drawLine(line, at(line.from), at(line.to)));
  return svg("svg", { class: "map", height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `A map of the sites ${names.join(", ")}. The tables below say the same.` },
    drawn.map(({ stroke }) => stroke), drawn.map(({ label }) => label),
    names.map((name) => svg("g", { class: name === here ? "site here" : "site", transform: `translate(${at(name).x} ${at(name).y})` },
      svg("title", {}, name), svg("rect", { x: -46, y: -18, width: 92, height: 36, rx: 18 }), svg("text", { y: 5 }, clip(name, 11)))));
}

/**
 * @param {Line} line
 * @param {Point} from
 * @param {Point} to
 */
function drawLine({ kind, label, stalled }, from, to) {
  const look = stalled ? "down" : kind;
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy) || 1;
  const bend = { x: (from.x + to.x) / 2 + (bow[kind] * dy) / length, y: (from.y + to.y) / 2 - (bow[kind] * dx) / length };
  /** @param {number} t */
  const along = (t) => ({
    x: (1 - t) ** 2 * from.x + 2 * t * (1 - t) * bend.x + t ** 2 * to.x,
    y: (1 - t) ** 2 * from.y + 2 * t * (1 - t) * bend.y + t ** 2 * to.y,
  });
  /** @param {number} t */
  const heading = (t) => (Math.atan2(along(t + 0.01).y - along(t).y, along(t + 0.01).x - along(t).x) * 180) / Math.PI;
  const tip = 1 - Math.min(0.25, clearance / length);
  const upright = heading(0.5) + (dx < 0 ? 180 : 0);
  return {
    stroke: svg("g", { class: look }, svg("path", { d: `M${from.x},${from.y} Q${bend.x},${bend.y} ${to.x},${to.y}` }),
      bow[kind] > 0 && svg("polygon", { points: "7,0 -6,-6 -6,6", transform: `translate(${along(tip).x} ${along(tip).y}) rotate(${heading(tip)})` })),
    label: svg("text", { class: `label ${look}`, y: 4, transform: `translate(${along(0.5).x} ${along(0.5).y}) rotate(${upright})` }, stalled ? `${label} stalled` : label),
  };
}
