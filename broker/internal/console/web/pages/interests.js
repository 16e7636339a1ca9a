// The interests page: who wants what, how much each has had, and how far behind the durable ones are.
import { call, poll, section } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, bytes, clip, count, rate, Rates } from "../lib/format.js";
import { badge, card, empty, heading, link, table, tile } from "../lib/widgets.js";

/** @import { Page } from "../lib/widgets.js" */

const pageSize = 50;

/** @param {Page} page */
export function showInterests({ root, signal }) {
  const body = h("div", { class: "stack" });
  root.append(heading("Interests", "Every filter that has been declared, the busiest first."), body);

  const rates = new Rates();
  const offsets = { live: 0, durable: 0 };

  /**
   * @param {keyof offsets} list
   * @param {number} shown
   * @param {number} total
   */
  function pager(list, shown, total) {
    const offset = offsets[list];
    /** @param {number} to */
    const turn = (to) => () => {
      offsets[list] = Math.max(0, to);
      refresh();
    };
    return (offset > 0 || total > shown) && h("div", { class: "toolbar" },
      h("small", {}, `${count(Math.min(offset + 1, total))} to ${count(Math.min(offset + shown, total))} of ${count(total)}`),
      h("div", { class: "actions" },
        h("button", { type: "button", disabled: offset === 0, onclick: turn(offset - pageSize) }, "Previous"),
        h("button", { type: "button", disabled: offset + shown >= total, onclick: turn(offset + shown) }, "Next")));
  }

  const refresh = poll(signal, async () => {
    const status = await call("coppice.api.status", { offset: offsets.live, limit: pageSize }, signal);
    const retention = section(status, "retention");
    const page = offsets.durable ? await call("coppice.api.durable.list", { name: "", offset: offsets.durable }, signal) : retention;
    const [interests, durables] = [status.interests ?? [], page?.durables?.slice(0, pageSize) ?? []];
    const flow = rates.read(interests.map(({ id, matched }) => [id, matched]));
    const [nodes, cutOff] = [section(status, "nodes"), section(status, "cut_off")];
    const durable = card("Durable", durables.length ? listDurables(durables) : adviseDurable(Boolean(retention)), pager("durable", durables.length, page?.total ?? 0));
    fill(body,
      h("div", { class: "tiles" },
        tile("Sorted", count(status.sorted), `${count(status.unmatched)} had no live subscriber`),
        tile("Delivered", count(status.deliveries), `since the start, ${ago(status.started)}`),
        tile("Waiting to be sorted", bytes(status.queued_bytes), `${count(status.dropped)} dropped`),
        tile("Rejected", count(status.rejected), clip(status.last_rejection ?? "", 80) || "every message could be read")),
      durables.length > 0 && durable,
      card("All interests", interests.length ? listLive(interests, flow) : empty("Nobody has declared an interest", "Subscribe with the command, or with any NATS client.",
        "coppice sub 'delay > 30'", "nats sub 'coppice.where.delay>30'"), pager("live", interests.length, status.interest_count)),
      !durables.length && durable,
      cutOff && card("Cut off", table(["Connection", "User", "Reason", "#Dropped", "#When"], cutOff.toReversed().map((cut) =>
        [cut.name || cut.address, cut.user, cut.reason, bytes(cut.dropped_bytes), ago(cut.time)]))),
      nodes && card("Nodes", table(["Node", "#Sorted", "#Waiting", "#Dropped"], nodes.map((node) =>
        [[node.name, " ", node.holder && badge("holds the lease", "good")], count(node.sorted), bytes(node.queued_bytes), count(node.dropped)]))));
  });
}

/**
 * @param {string} filter
 * @param {string} space
 */
function filterLink(filter, space) {
  return h("a", { href: link("filter", { q: filter, space: ["objects", "bids"].includes(space) ? space : "" }) }, h("code", {}, clip(filter, 160)));
}

/** @param {number} n */
const loss = (n) => (n ? badge(count(n), "bad") : "0");

/** @param {string} reason */
const suspension = (reason) => [badge("suspended", "bad"), h("small", {}, ` ${reason}`)];

/**
 * @param {Wire.InterestStatus[]} interests
 * @param {Map<string, number>} flow
 */
function listLive(interests, flow) {
  return table(["Filter", "Who", "Served", "#Subscribers", "#Rate", "#Matched", "#Unknown", "#Dropped"], interests.map((each) => [
    filterLink(each.filter, each.space),
    [[each.name, each.owner].filter(Boolean).join(", "), h("small", {}, ` ${each.kind}${["events", each.kind].includes(each.space) ? "" : `, ${each.space}`}`)],
    each.suspended ? suspension(each.suspended) : each.covered ? badge("by channels", "good") : badge(each.thinned ? "thinned" : "directly"),
    count(each.subscribers), rate(flow.get(each.id)), count(each.matched), count(each.unknown), loss(each.dropped),
  ]));
}

/** @param {Wire.DurableInfo[]} durables */
function listDurables(durables) {
  const most = Math.max(1, ...durables.map(({ waiting, unacked }) => waiting + unacked));
  return table(["Name", "Filter", "#Lag", "#Unacknowledged", "#Dropped", "#Dead letters"], durables.map((each) => [
    [h("b", {}, each.name), each.owner && h("small", {}, ` ${each.owner}`), " ", ...(each.suspended ? suspension(each.suspended) : [])],
    filterLink(each.filter ?? "", "events"),
    [count(each.waiting + each.unacked), h("progress", { class: "lag", value: each.waiting + each.unacked, max: most, "aria-hidden": true })],
    count(each.unacked), loss(each.dropped), loss(each.dead),
  ]));
}

/** @param {boolean} retaining */
function adviseDurable(retaining) {
  if (retaining) return empty("No durable interests", "One keeps its messages while its workers are away, and shows its lag here.", "coppice interest add late 'delay > 30'");
  return empty("This broker keeps no messages", "Durable interests, and their lag, need retention.", "coppice serve --retain 24h");
}
