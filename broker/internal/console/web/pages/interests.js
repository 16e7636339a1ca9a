// The Interests page: who wants what, how much each has had, and who was cut off.
import { call, section } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, bytes, clip, count, rate, Rates } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { Pager } from "../lib/pager.js";
import { badge, card, empty, filterLink, heading, link, loss, table, tile, withheld } from "../lib/widgets.js";

/** @import { Page } from "../lib/widgets.js" */

const pageSize = 50;

/** @param {Page} page */
export function showInterests(page) {
  const { root, who, may, signal } = page;
  const body = h("div", { class: "stack" });
  root.append(heading("Interests", may("admin") ? "Every filter that has been declared, the busiest first."
    : "The filters that your login has declared, the busiest first. Only an admin sees those of others."), body);

  const rates = new Rates();
  const pager = new Pager(() => refresh());
  const refresh = poll(signal, async () => {
    const { reply: status, buttons } = await pager.read((offset) => call("coppice.api.status", { offset, limit: pageSize }, signal),
      ({ interests, interest_count: total }) => ({ shown: interests?.length ?? 0, total }));
    const interests = status.interests ?? [];
    const flow = rates.read(interests.map(({ id, matched }) => [id, matched]));
    const [nodes, cutOff] = [section(status, "nodes"), section(status, "cut_off")];
    fill(body,
      who.bound ? withheld("The site's totals", who) : totals(status),
      card(may("admin") ? "All interests" : "Your interests", interests.length ? listInterests(interests, flow) : advise(page), buttons),
      cutOff && card("Cut off", listCutOff(cutOff, Boolean(nodes))),
      nodes && card("Nodes", listNodes(nodes, !who.bound)));
  });
}

/** @param {Wire.Status} status */
function totals(status) {
  return h("div", { class: "tiles" },
    tile("Sorted", count(status.sorted), `${count(status.unmatched)} had no live subscriber`),
    tile("Delivered", count(status.deliveries), `since the start, ${ago(status.started)}`),
    tile("Waiting to be sorted", bytes(status.queued_bytes), `${count(status.dropped)} dropped`),
    tile("Rejected", count(status.rejected), clip(status.last_rejection ?? "", 80) || (!status.rejected && "every message could be read")));
}

/** @param {Page} page */
function advise({ who, may }) {
  if (!may("subscriber")) return empty("You have declared no interest", "Declaring one needs the subscriber role.");
  return empty(may("admin") ? "Nobody has declared an interest" : "You have declared no interest", "The Filter page gives the code that subscribes.",
    "coppice sub 'delay > 30'", !who.bound && "nats sub 'coppice.where.delay>30'");
}

/**
 * @param {Wire.InterestStatus[]} interests
 * @param {Map<string, number>} flow
 */
function listInterests(interests, flow) {
  return table(["Filter", "Who", "Served", "#Subscribers", "#Rate", "#Matched", "#Unknown", "#Dropped"], interests.map((each) => [
    each.kind === "watch" ? h("a", { href: link("views", { view: each.name ?? "", q: each.filter }) }, h("code", {}, clip(each.filter, 160)))
      : each.kind === "responder" ? h("code", {}, clip(each.filter, 160)) : filterLink(each.filter, each.space),
    [[each.name, each.owner].filter(Boolean).join(", "), h("small", {}, ` ${each.kind}${["events", "answers", each.kind].includes(each.space) ? "" : `, ${each.space}`}`)],
    each.suspended ? [badge("suspended", "bad"), h("small", {}, ` ${each.suspended}`)] : each.covered ? badge("by channels", "good") : badge(each.thinned ? "thinned" : "directly"),
    count(each.subscribers), rate(flow.get(each.id)), count(each.matched), count(each.unknown), loss(each.dropped),
  ]));
}

/**
 * Many clients have one name, so the address and the number that the log gives are what tell them apart.
 * @param {Wire.CutOff[]} cutOff
 * @param {boolean} clustered
 */
function listCutOff(cutOff, clustered) {
  return table(["Client", "Address", "User", "Reason", "#Dropped", "#When"], cutOff.toReversed().map((cut) => [
    [cut.name && h("b", {}, `${cut.name} `), h("small", {}, `connection ${cut.connection}`, clustered && ` of ${cut.node}`)],
    cut.address, cut.user || "–", cut.reason, bytes(cut.dropped_bytes), ago(cut.time),
  ]));
}

/**
 * @param {Wire.NodeStatus[]} nodes
 * @param {boolean} counted
 */
function listNodes(nodes, counted) {
  return table(counted ? ["Node", "#Sorted", "#Waiting", "#Dropped"] : ["Node"], nodes.map((node) =>
    [[node.name, " ", node.holder && badge("holds the lease", "good")], ...(counted ? [count(node.sorted), bytes(node.queued_bytes), count(node.dropped)] : [])]));
}
