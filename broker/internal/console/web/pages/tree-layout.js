// Decides which channels are drawn, and where.

/**
 * @typedef {object} Branch
 * @property {Wire.Channel} channel
 * @property {Branch | undefined} parent
 * @property {Branch[]} children
 * @property {number} wanted The subscribers and pins at or beneath it.
 * @property {boolean} open
 */
/** @typedef {{branch: Branch, x: number, y: number, width: number}} Place */

export const rowHeight = 38;
/** A tree opens by itself until it is this many rows tall. */
const rowBudget = 16;
const [leastWidth, mostWidth, leastGap, indent] = [150, 236, 36, 20];

/**
 * Nests channels that are listed depth first. Where there is traffic, it leaves out those that have none and that
 * nobody wants.
 * @param {Wire.Channel[]} channels
 * @returns {Branch | undefined}
 */
export function nest(channels) {
  /** @type {Branch[]} */
  const path = [];
  const flowing = channels[0]?.share > 0;
  const close = () => {
    const branch = path.pop();
    if (!branch?.parent) return;
    branch.parent.wanted += branch.wanted;
    if (!flowing || branch.wanted || branch.channel.share || branch.channel.messages) branch.parent.children.push(branch);
  };
  for (const channel of channels) {
    while (path.length > 1 && path[path.length - 1].channel.depth >= channel.depth) close();
    path.push({ channel, parent: path.at(-1), children: [], wanted: channel.subscribers + Number(channel.pinned ?? false), open: false });
  }
  while (path.length > 1) close();
  return path[0];
}

/**
 * Opens the branches that most is wanted beneath, as far as they fit. What the user has opened or shut stays so.
 * @param {Branch} root
 * @param {Map<string, boolean>} chosen
 */
export function unfold(root, chosen) {
  /** @param {Branch} branch */
  const beneath = (branch) => branch.children.reduce((sum, child) => sum + child.wanted, 0);
  let rows = 1;
  for (let waiting = [root], branch; (branch = waiting.shift()); ) {
    const more = branch.children.length - 1;
    branch.open = more >= 0 && (chosen.get(branch.channel.subject) ?? (branch === root || rows + more <= rowBudget));
    if (!branch.open) continue;
    if (!chosen.has(branch.channel.subject)) rows += more;
    waiting = [...waiting, ...branch.children].sort((a, b) => beneath(b) - beneath(a));
  }
}

/**
 * Places the open branches, depth first: in columns if they fit the width, and otherwise as an outline.
 * @param {Branch} root
 * @param {number} room
 */
export function place(root, room) {
  /** @type {(branch: Branch) => number} */
  const levels = (branch) => 1 + (branch.open ? Math.max(...branch.children.map(levels)) : 0);
  const columns = levels(root);
  const width = Math.min(mostWidth, (room - (columns - 1) * leastGap) / columns);
  const outline = width < leastWidth;
  const step = Math.min(2 * mostWidth, (room - width) / Math.max(1, columns - 1));

  /** @type {Place[]} */
  const places = [];
  let rows = 0;
  /** @type {(branch: Branch, depth: number) => Place} */
  const visit = (branch, depth) => {
    const x = depth * (outline ? indent : step);
    const here = { branch, x, y: rows * rowHeight, width: outline ? Math.min(room - x, 320) : width };
    places.push(here);
    if (outline || !branch.open) rows++;
    const below = branch.open ? branch.children.map((child) => visit(child, depth + 1)) : [];
    if (!outline && below.length) here.y = (below[0].y + below[below.length - 1].y) / 2;
    return here;
  };
  visit(root, 0);
  return { places, outline, height: rows * rowHeight };
}
