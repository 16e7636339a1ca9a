// The Tree page: the channels as they stand, and each rewrite that led to them.
import { call, reasonOf, refusedWith } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count, countOf, percent, rate, Rates } from "../lib/format.js";
import { oneAtATime, poll } from "../lib/live.js";
import { badge, card, empty, facts, heading, lacking, link, spaces, sparkline, table, tile, withheld } from "../lib/widgets.js";
import { Drawing } from "./tree-drawing.js";

/** @import { Page } from "../lib/widgets.js" */

const shownRewrites = 12;

/** @param {Page} page */
export function showTree({ root, query, who, may, signal }) {
  const space = query.get("space") ?? "events";
  root.append(heading("The tree", "Nobody designed these subjects. They grow where subscribers want the same things, and are pruned when they stop.",
    spaces("tree", space)));
  if (!may("subscriber")) return root.append(lacking("subscriber"));

  const tiles = h("div");
  const advice = h("div");
  const detail = h("div", { class: "detail" });
  const rewrites = h("div", { id: "rewrites" });
  const named = h("div", { id: "named" });
  let outcome = "";
  /**
   * A bounded login has the figures only of the channels that lie wholly within its filter.
   * @param {Wire.Channel} channel
   */
  const isCounted = (channel) => !who.bound || (channel.leaf && channel.messages > 0);
  /** Every channel's rate is 0 just after a rewrite, and between the messages of a trickle. */
  let measured = true;
  /** @param {Wire.Channel} channel */
  const rateOf = (channel) => rate(measured ? channel.rate : undefined);
  const drawing = new Drawing(signal, (channel) => (isCounted(channel) ? rateOf(channel) : ""), () => {
    outcome = "";
    describe();
  });
  root.append(tiles, h("div", { class: "split" },
    card("Channels", drawing.element, advice, detail), card("Why it changed", rewrites)), named);

  const togglePin = oneAtATime(async (/** @type {Wire.Channel} */ channel) => {
    const pin = !channel.pinned;
    outcome = "";
    try {
      await call(pin ? "coppice.admin.tree.pin" : "coppice.admin.tree.unpin", { space, channel: channel.subject }, signal);
    } catch (error) {
      if (pin || !refusedWith(error, 404)) outcome = reasonOf(error); // else it is unpinned already
    }
    refresh();
  });

  function describe() {
    const channel = drawing.selected;
    if (!channel) return fill(detail);
    fill(detail,
      facts([
        ["Subject", h("code", {}, `${channel.subject}.>`)],
        ["Holds", [channel.depth ? h("code", {}, channel.filter) : "every message", channel.description && ` ${channel.description}`]],
        ["Traffic", !isCounted(channel) ? "withheld" : who.bound ? rateOf(channel)
          : [`${rateOf(channel)}, ${percent(channel.share)} of the whole`, channel.subscribers > 0 && `, to ${countOf(channel.subscribers, "subscriber")}`]],
      ]),
      h("div", { class: "actions" },
        h("a", { class: "button", href: link("filter", { space, q: channel.filter }) }, "Watch"),
        may("admin") && channel.depth > 0 && h("button", { type: "button", id: "pin", onclick: togglePin(channel) }, channel.pinned ? "Unpin" : "Pin")),
      outcome && h("p", { class: "problem", role: "alert" }, outcome));
  }

  const figures = new Figures();
  const refresh = poll(signal, async () => {
    const [tree, history, status] = await Promise.all([
      call("coppice.api.tree", { space, brief: true }, signal),
      who.bound ? undefined : call("coppice.api.tree.history", { space }, signal),
      call("coppice.api.status", { limit: 1 }, signal),
    ]);
    const headline = figures.tiles(tree, status, may("admin"));
    measured = !figures.latest || Boolean(tree.channels?.[0]?.rate);
    drawing.show(tree.channels ?? []);
    describe();
    fill(tiles, who.bound ? withheld("The site's rates and most of its channels", who) : h("div", { class: "tiles" }, headline));
    fill(advice, who.bound ? h("p", { class: "note" }, "You are shown only the channels that lie wholly within your filter, and have had messages.") : adviceOn(tree, may));
    fill(named, listNamed(tree.named ?? []));
    fill(rewrites, history ? listRewrites(history.rewrites ?? []) : empty("Not for this login", "Rewrites tell of all the traffic, and a filter bounds what you may see."),
      h("p", { class: "policies" }, tree.policies?.map(describePolicy)));
  });
}

/** The headline figures, which remember the last minute. */
class Figures {
  #rates = new Rates();
  /** @type {number[]} */
  #recent = [];

  /** The latest rate of messages, if there has been one. */
  get latest() {
    return this.#recent.at(-1);
  }

  /**
   * @param {Wire.Tree} tree
   * @param {Wire.Status} status
   * @param {boolean} admin
   */
  tiles(tree, status, admin) {
    const rates = this.#rates.read([["sorted", status.sorted], ["deliveries", status.deliveries], ["publishes", status.channel_publishes + status.private_publishes]]);
    const now = tree.channels?.[0]?.rate || (tree.space === "events" ? rates.get("sorted") : 0);
    if (now !== undefined) this.#recent = [...this.#recent.slice(-59), now];
    const [deliveries, publishes] = ["deliveries", "publishes"].map((key) => rate(rates.get(key)));
    const subscribers = (tree.channels ?? []).reduce((sum, channel) => sum + channel.subscribers, 0);
    return [
      tile("Messages", rate(now), sparkline(this.#recent.length > 1 ? this.#recent : [now ?? 0, now ?? 0])),
      tile(admin ? "Interests" : "Your interests", count(status.interest_count), `${countOf(subscribers, "subscription")} to channels`),
      tile("Channels", count(tree.leaves), `version ${tree.version} of the tree`),
      tree.space === "events" && tile("Deliveries", deliveries, rates.size > 0 && `from ${publishes} publishes`),
    ];
  }
}

/**
 * @param {Wire.Tree} tree
 * @param {Page["may"]} may
 */
function adviceOn(tree, may) {
  if (tree.leaves > 1) return tree.partial && h("p", { class: "note" }, may("admin") ? "Idle channels are left out." : "Idle channels are left out, and so are any that only others' filters asked for.");
  if (tree.space !== "events") return empty("One channel so far", `This tree grows when several subscribers want the same ${tree.space}.`, `coppice sub --space ${tree.space} true`);
  return empty("One channel so far", "The tree grows when traffic flows and several subscribers want the same things. Start with these, or run coppice demo to see a crowd at work.",
    "coppice sub 'delay > 30'", may("publisher") && `coppice pub '{"origin":"SFO","delay":45}'`);
}

/** @param {Wire.NamedChannel[]} channels */
function listNamed(channels) {
  if (!channels.length) return undefined;
  return card("Named channels", table(["Subject", "Filter", "Description", "#Rate", "#Subscribers"], channels.map((each) => [
    h("code", {}, each.subject), h("code", {}, each.filter), [each.description, each.suspended && badge(`suspended: ${each.suspended}`, "bad")],
    rate(each.rate), count(each.subscribers),
  ])));
}

/** @param {Wire.PolicyState} policy */
function describePolicy({ name, state, problem }) {
  return h("span", {}, badge(`${name}: ${state}`, problem ? "bad" : "plain"), problem && ` ${problem}`);
}

/** @param {Wire.Rewrite[]} rewrites */
function listRewrites(rewrites) {
  if (!rewrites.length) return empty("No rewrites yet", "Each change to the tree is listed here with its reason. To see what the policies are heading for:", "coppice tree plan");
  return h("ol", { class: "timeline" }, rewrites.slice(-shownRewrites).reverse().map((rewrite) =>
    h("li", { class: rewrite.added.count >= rewrite.removed.count ? "grew" : "pruned" },
      h("div", { class: "when" }, h("b", {}, `Version ${rewrite.version}`), h("span", {}, rewrite.by), h("time", { datetime: rewrite.time }, ago(rewrite.time))),
      h("p", {}, rewrite.reason),
      h("div", { class: "chips" }, branches(rewrite.added, "+", "good"), branches(rewrite.removed, "−", "bad")),
      h("small", {}, saving(rewrite)))));
}

/**
 * @param {Wire.Branches} changed
 * @param {string} sign
 * @param {"good" | "bad"} tone
 */
function branches({ count: all, tokens = [] }, sign, tone) {
  const shown = tokens.slice(0, 2);
  return [...shown, ...(all > shown.length ? [`${all - shown.length} ${shown.length ? "more" : "branches"}`] : [])].map((token) => badge(`${sign} ${token}`, tone));
}

/** @param {Wire.Rewrite} rewrite */
function saving({ leaves, expected_saving: expected, saved, undone }) {
  return [countOf(leaves, "channel"), expected >= 0.005 && `estimated to save ${percent(expected)}`,
    saved !== undefined && (saved < 0 ? `measured ${percent(-saved)} more CPU time` : `measured ${percent(saved)} less CPU time`), undone && "undone"].filter(Boolean).join(" · ");
}
