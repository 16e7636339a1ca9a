// Draws the tree. A new channel grows out of its parent, and a pruned one withers back into it.
import { fill, h, svg } from "../lib/dom.js";
import { countOf } from "../lib/format.js";
import { nest, place, rowHeight, unfold } from "./tree-layout.js";

/** @import { Branch } from "./tree-layout.js" */
/** @typedef {{x: number, y: number, width: number}} Box */
/** @typedef {{branch: Branch, node: HTMLElement, edge: SVGPathElement, parent?: Sprite, at: Box, from: Box, to: Box, leaving: boolean}} Sprite */

const moveTime = 700;

export class Drawing {
  #edges = svg("svg", { "aria-hidden": true });
  element = h("div", { class: "drawing", role: "tree", "aria-label": "Channels", onkeydown: this.#press.bind(this) }, this.#edges);

  /** @type {Wire.Channel[]} */
  #channels = [];
  /** @type {Map<string, Sprite>} */
  #sprites = new Map();
  /** @type {Branch[]} The branches in sight, depth first. */
  #order = [];
  /** @type {Map<string, boolean>} What the user has opened or shut. */
  #chosen = new Map();
  #subject = "";
  #outline = false;
  #frame = 0;
  #rateOf;
  #onSelect;

  /**
   * @param {AbortSignal} signal
   * @param {(channel: Wire.Channel) => string} rateOf It gives "" for a channel whose figures are withheld.
   * @param {() => void} onSelect
   */
  constructor(signal, rateOf, onSelect) {
    this.#rateOf = rateOf;
    this.#onSelect = onSelect;
    addEventListener("resize", () => this.show(this.#channels), { signal });
  }

  /** The channel that the user picked, or else the root. */
  get selected() {
    return this.#current()?.channel;
  }

  #current() {
    return this.#order.find((branch) => branch.channel.subject === this.#subject) ?? this.#order.at(0);
  }

  /** @param {Wire.Channel[]} channels */
  show(channels) {
    const root = nest(channels);
    if (!root) return;
    const before = new Set(this.#channels.map((channel) => channel.subject));
    const after = new Set(channels.map((channel) => channel.subject));
    this.#channels = channels;
    unfold(root, this.#chosen);
    const { places, outline, height } = place(root, this.element.clientWidth);
    this.#outline = outline;
    this.#order = places.map(({ branch }) => branch);
    this.element.style.height = `${height}px`;

    for (const sprite of this.#sprites.values()) sprite.leaving = true;
    const current = this.#current();
    for (const { branch, ...to } of places) {
      const sprite = this.#sprites.get(branch.channel.subject) ?? this.#sprout(branch, to, before.size > 0 && !before.has(branch.channel.subject));
      Object.assign(sprite, { branch, to, leaving: false });
      dress(sprite, root.channel, outline ? 5 : 14, branch === current, this.#rateOf(branch.channel));
    }
    for (const [subject, sprite] of this.#sprites) {
      sprite.from = sprite.at;
      if (sprite.leaving) sprite.to = sprite.parent?.to ?? sprite.to;
      for (const element of [sprite.node, sprite.edge]) {
        element.classList.toggle("leaving", sprite.leaving);
        element.classList.toggle("pruned", !after.has(subject));
      }
    }
    this.#arrange();
    this.#move(performance.now());
  }

  /**
   * @param {Branch} branch
   * @param {Box} to
   * @param {boolean} grown
   */
  #sprout(branch, to, grown) {
    const subject = branch.channel.subject;
    const parent = branch.parent && this.#sprites.get(branch.parent.channel.subject);
    const node = h("div", { class: grown ? "channel grown" : "channel", role: "treeitem", "data-subject": subject });
    const at = parent?.at ?? to;
    /** @type {Sprite} */
    const sprite = { branch, node, edge: svg("path"), parent, at, from: at, to, leaving: false };
    node.onanimationend = () => node.classList.remove("grown");
    node.onclick = () => this.#select(sprite.branch, this.#subject === subject || !sprite.branch.open ? !sprite.branch.open : undefined);
    this.#sprites.set(subject, sprite);
    this.#edges.prepend(sprite.edge);
    return sprite;
  }

  /** Puts the nodes in reading order. It moves none that is in order already, since that would take its focus. */
  #arrange() {
    /** @type {Element} */
    let last = this.#edges;
    for (const branch of this.#order) {
      const node = this.#sprites.get(branch.channel.subject)?.node;
      if (!node) continue;
      if (!node.isConnected || !(last.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING)) last.after(node);
      last = node;
    }
  }

  /** @param {number} began */
  #move(began) {
    cancelAnimationFrame(this.#frame);
    const sprites = [...this.#sprites.values()];
    const still = matchMedia("(prefers-reduced-motion)").matches ||
      sprites.every(({ from, to, leaving }) => !leaving && from.x === to.x && from.y === to.y);
    const done = still ? 1 : Math.min(1, (performance.now() - began) / moveTime);
    /** @type {(from: number, to: number) => number} */
    const between = (from, to) => to + (from - to) * (1 - done) ** 3;
    for (const sprite of sprites) {
      const { from, to, node } = sprite;
      sprite.at = { x: between(from.x, to.x), y: between(from.y, to.y), width: between(from.width, to.width) };
      node.style.translate = `${sprite.at.x}px ${sprite.at.y}px`;
      node.style.width = `${sprite.at.width}px`;
    }
    for (const { edge, parent, at } of sprites) {
      if (parent) edge.setAttribute("d", curve(parent.at, at, this.#outline));
    }
    if (done < 1) {
      this.#frame = requestAnimationFrame(() => this.#move(began));
      return;
    }
    for (const { branch, node, edge } of sprites.filter((sprite) => sprite.leaving)) {
      node.remove();
      edge.remove();
      this.#sprites.delete(branch.channel.subject);
    }
  }

  /**
   * @param {Branch | undefined} branch
   * @param {boolean} [open]
   */
  #select(branch, open) {
    if (!branch) return;
    this.#subject = branch.channel.subject;
    if (open !== undefined) this.#chosen.set(this.#subject, open);
    this.show(this.#channels);
    this.#sprites.get(this.#subject)?.node.focus();
    this.#onSelect();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target instanceof HTMLElement) this.#subject = event.target.dataset.subject ?? this.#subject;
    const branch = this.#current();
    if (!branch) return;
    const at = this.#order.indexOf(branch);
    /** @type {Record<string, () => void>} */
    const keys = {
      ArrowDown: () => this.#select(this.#order[at + 1]),
      ArrowUp: () => this.#select(this.#order[at - 1]),
      ArrowRight: () => (branch.open ? this.#select(branch.children[0]) : this.#select(branch, true)),
      ArrowLeft: () => (branch.open ? this.#select(branch, false) : this.#select(branch.parent)),
      Home: () => this.#select(this.#order[0]),
      End: () => this.#select(this.#order.at(-1)),
      Enter: () => this.#select(branch, !branch.open),
    };
    if (!Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  }
}

/**
 * Shows a channel's latest figures. An edge is as thick as its share of the traffic, and green if it leads to a subscriber.
 * @param {Sprite} sprite
 * @param {Wire.Channel} root
 * @param {number} thickest
 * @param {boolean} selected
 * @param {string} rate
 */
function dress({ branch, node, edge }, root, thickest, selected, rate) {
  const { channel, children, open, wanted } = branch;
  const name = channel.name || channel.token || channel.subject;
  node.tabIndex = selected ? 0 : -1;
  node.ariaSelected = String(selected);
  node.ariaLevel = String(channel.depth + 1);
  node.ariaExpanded = children.length ? String(open) : null;
  node.ariaLabel = node.title = `${name}${rate && `, ${rate}, ${countOf(channel.subscribers, "subscriber")}`}${channel.pinned ? ", pinned" : ""}`;
  node.classList.toggle("pinned", channel.pinned ?? false);
  for (const element of [node, edge]) element.classList.toggle("wanted", wanted > 0);
  edge.style.strokeWidth = `${1.25 + thickest * (root.share ? channel.share / root.share : 0) ** 0.75}px`;
  fill(node, h("span", { class: "name" }, name), channel.subscribers > 0 && h("b", {}, channel.subscribers), h("small", {}, rate));
}

/**
 * @param {Box} from
 * @param {Box} to
 * @param {boolean} outline
 */
function curve(from, to, outline) {
  const [y1, y2] = [from.y + rowHeight / 2, to.y + rowHeight / 2];
  if (outline) return `M${from.x + 9},${y1} V${y2 - 8} q0,8 8,8 H${to.x + 4}`;
  const [x1, middle] = [from.x + from.width, (from.x + from.width + to.x) / 2];
  return `M${x1 - 4},${y1} C${middle},${y1} ${middle},${y2} ${to.x + 4},${y2}`;
}
