// The Durable page: what each durable interest holds, who works on it, and what has failed.
import { ask, refusedWith } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, bytes, clip, count, countOf } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { Pager } from "../lib/pager.js";
import { badge, card, empty, facts, filterLink, heading, lacking, link, loss, table, tile, unretained } from "../lib/widgets.js";
import { deadLetters } from "./durable-dead.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Page } from "../lib/widgets.js" */

/**
 * The columns of the list. A title that begins with # marks figures.
 * @type {{title: string, cell: (each: Wire.DurableRow) => Child}[]}
 */
const columns = [
  { title: "Name", cell: (each) => [h("a", { href: addressOf(each) }, h("b", {}, each.name)), each.owner && h("small", {}, ` ${each.owner}`), " ", each.queue && badge("queue", "plain"), ...troublesOf(each).map(({ name }) => badge(name, "bad"))] },
  { title: "Filter", cell: (each) => filterLink(each.filter ?? "", "events") },
  { title: "Workers", cell: workersOf },
  { title: "#Waiting", cell: (each) => [count(each.waiting), each.taking?.unwanted ? h("small", {}, ` ${count(each.taking.unwanted)} unwanted`) : ""] },
  { title: "#Unacknowledged", cell: heldOf },
  { title: "#Behind", cell: (each) => count(each.behind) },
  { title: "#Oldest", cell: (each) => (each.oldest ? ago(each.oldest) : "–") },
  { title: "#Lost", cell: (each) => loss(each.dropped + each.expired) },
  { title: "#Dead letters", cell: (each) => h("a", { href: addressOf(each) }, loss(each.dead)) },
];

/**
 * A section is made once for an interest's page, and then draws itself from each reading, or returns nothing to be left out.
 * @typedef {(page: Page, refresh: () => void) => (each: Wire.DurableRow) => Child | Promise<Child>} Section
 * @type {Section[]}
 */
const sections = [() => backlog, () => takers, () => settings, deadLetters];

/** @param {Page} page */
export function showDurable(page) {
  const { root, query, who, may, signal } = page;
  const name = query.get("name") ?? "";
  const body = h("div", { class: "stack" });
  root.append(name ? heading(name, "A durable interest keeps each of its messages until a worker has dealt with it.", h("a", { class: "button", href: "#durable" }, "All durable interests"))
    : heading(may("admin") ? "Durable interests and queues" : "Your durable interests and queues", "Each keeps its messages until a worker has dealt with them. Pick one to see its takers and dead letters."));
  if (!may("subscriber")) return root.append(lacking("subscriber"));
  if (!who.retains) return root.append(unretained("Durable interests"));
  root.append(body);

  const pager = new Pager(() => refresh());
  const drawers = sections.map((section) => section(page, () => refresh()));

  async function list() {
    const { reply, buttons } = await pager.read((offset) => ask("durables", { name: "", offset }, signal),
      ({ durables, total }) => ({ shown: durables?.length ?? 0, total }));
    fill(body, h("section", { class: "card" }, reply.durables?.length
      ? table(columns.map(({ title }) => title), reply.durables.map((each) => columns.map(({ cell }) => cell(each))))
      : empty(may("admin") ? "No durable interests" : "You have no durable interests", "One keeps its messages while its workers are away.", "coppice interest add late 'delay > 30'"), buttons));
  }

  async function detail() {
    try {
      const [each] = (await ask("durables", { name, owner: query.get("owner") ?? "" }, signal)).durables ?? [];
      const drawn = await Promise.all(drawers.map((draw) => draw(each)));
      fill(body, troublesOf(each).map(({ text }) => h("p", { class: "problem" }, text)), ...drawn);
    } catch (error) {
      if (!refusedWith(error, 403, 404, 409)) throw error;
      fill(body, h("section", { class: "card" }, empty("It cannot be shown", error instanceof Error ? error.message : "")));
    }
  }

  const refresh = poll(signal, name ? detail : list);
}

/** @param {Wire.DurableRow} each */
const addressOf = ({ name, owner = "" }) => link("durable", { name, owner });

/** @param {Wire.DurableRow} each */
function troublesOf({ suspended, blocked, gap }) {
  return [
    suspended && { name: "suspended", text: `It is suspended: ${suspended}` },
    blocked && { name: "blocked", text: `Nothing is being forwarded: ${blocked}` },
    gap && { name: "gap", text: "It may have missed messages since the last that it stored." },
  ].flatMap((trouble) => trouble || []);
}

/**
 * JetStream knows of a worker only while it waits for a message, or holds one.
 * @param {Wire.DurableRow} each
 */
function workersOf({ workers, to, queue, taking, waiting, unacked }) {
  if (queue && taking) return taking.takers ? badge(countOf(taking.takers, "taker"), "good") : badge("no takers", waiting > 0 ? "warn" : "plain");
  if (to) return ["forwarded to ", h("code", {}, clip(to, 80))];
  if (!workers) return h("i", {}, "not known");
  if (workers.pulls) return badge(`${count(workers.pulls)} asking`, "good");
  const lately = workers.last_delivery && Date.now() - Date.parse(workers.last_delivery) < 30_000;
  return lately && unacked ? badge("busy", "good") : badge("none asking", waiting + unacked > 0 && !lately ? "warn" : "plain");
}

/**
 * Only the lease holder knows which of a queue's jobs are held.
 * @param {Wire.DurableRow} each
 */
function heldOf({ queue, taking, unacked }) {
  return queue && !taking ? h("i", {}, "not known") : count(unacked);
}

/** @param {Wire.DurableRow} each */
function takers({ queue, taking, name }) {
  if (!queue) return;
  if (!taking) return card("Takers", empty("Not known just now", "The broker is still reading the queue."));
  const filters = taking.filters ?? [];
  const listed = filters.reduce((sum, each) => sum + each.takers, 0);
  return card("Takers", filters.length
    ? table(["Filter", "#Takers", "#With room", "#Holding", "#Taken"], filters.map((each) => [
      [filterLink(each.filter, "events"), each.user && h("small", {}, ` ${each.user}`)], count(each.takers), count(each.asking), count(each.held), count(each.taken)]))
    : empty("No taker is present", "Its jobs wait for the first that comes.", `coppice take ${name}`),
  listed < taking.takers && h("p", {}, `These are the busiest filters. Others have ${countOf(taking.takers - listed, "more taker")}.`));
}

/** @param {Wire.DurableRow} each */
function backlog(each) {
  const { workers, taking } = each;
  return h("div", { class: "tiles" },
    tile("Waiting", count(each.waiting), each.oldest ? `the oldest came ${ago(each.oldest)}` : "it holds nothing"),
    taking && tile("Unwanted", count(taking.unwanted), taking.unwanted_since ? `no taker's filter matches; the oldest came ${ago(taking.unwanted_since)}` : "jobs that no taker's filter matches"),
    tile("Unacknowledged", heldOf(each), workers && `${count(workers.redelivered)} delivered more than once`),
    tile(each.queue ? "Takers" : "Workers", workersOf(each), workers?.last_delivery && `the last delivery was ${ago(workers.last_delivery)}`),
    tile("Behind", count(each.behind), "retained messages yet to be looked at"),
    tile("Lost", count(each.dropped + each.expired), `${count(each.dropped)} dropped, ${count(each.expired)} expired`));
}

/** @param {Wire.DurableRow} each */
function settings(each) {
  const deliveries = each.max_deliver ?? -1;
  return card("Settings", facts([
    ["Filter", filterLink(each.filter ?? "", "events")],
    each.owner && ["Owner", each.owner],
    ["Quota", `${countOf(each.max_messages ?? 0, "message")} and ${bytes(each.max_bytes ?? 0)}; when full: ${each.when_full}`],
    ["Deliveries", `again after ${each.ack_wait}, ${deliveries < 0 ? "with no limit" : `and at most ${count(deliveries)}`}`],
    each.order_by && ["Ordered by", [h("code", {}, each.order_by), each.taking?.keyless ? `, which ${countOf(each.taking.keyless, "job")} lacked; those go one at a time` : ""]],
    each.takers?.length ? ["Also taken by", each.takers.join(", ")] : "",
    !each.queue && ["In JetStream", [h("code", {}, each.stream), ", consumer ", h("code", {}, each.consumer)]],
  ]));
}
