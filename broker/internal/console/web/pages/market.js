// The Market page: what is asked and offered, the deals that came of it, and who has what.
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, clip, count, countOf, credits } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, card, empty, heading, lacking, table, tile, withheld } from "../lib/widgets.js";

/** @import { Page } from "../lib/widgets.js" */

/** Of what is under way, up to `most` of each kind are listed. Of the rest, the `latest`. */
const [most, latest] = [100, 12];

/** @type {Record<string, "good" | "warn" | "bad">} */
const tones = { open: "warn", assigned: "warn", held: "warn", done: "good", paid: "good", failed: "bad", refused: "bad", released: "bad" };

/** @param {Page} page */
export function showMarket({ root, who, may, signal }) {
  const body = h("div", { class: "stack" });
  root.append(heading("The market", "Buyers ask for data and name a price. Sellers answer from their own databases, and are paid on delivery."), body);
  if (!may("subscriber") && !may("publisher")) return root.append(lacking("subscriber"));

  /** @param {Wire.MarketList} list */
  const tasks = async (list) => (await call("coppice.api.market.tasks", { limit: most + 1, ...list }, signal)) ?? [];
  /** @param {Wire.MarketList} list */
  const deals = async (list) => (await call("coppice.api.market.deals", { limit: most + 1, ...list }, signal)) ?? [];
  poll(signal, async () => {
    const [stats, offers, open, assigned, requests, held, recent, accounts] = await Promise.all([
      call("coppice.api.market.stats", {}, signal),
      tasks({ side: "offer", state: "open" }), tasks({ side: "request", state: "open" }), tasks({ side: "request", state: "assigned" }),
      tasks({ side: "request", limit: latest }), deals({ state: "held" }), deals({ limit: latest }),
      call("coppice.api.market.balance", { limit: most + 1 }, signal).then((all) => all ?? []),
    ]);
    fill(body,
      who.bound && withheld("Other traders' tasks and totals", who),
      h("div", { class: "tiles" },
        tile(who.bound ? "Your open offers" : "Open offers", count(stats.offers), `${countOf(stats.jobs, "job")} under way`),
        tile(who.bound ? "Your open requests" : "Open requests", count(stats.requests), stats.topics?.length ? `most asked for: ${clip(stats.topics[0].item, 30)}` : undefined),
        tile(who.bound ? "Your deals" : "Deals", count(stats.events?.deal ?? 0), `${count(stats.events?.released ?? 0)} released unpaid`),
        tile(who.bound ? "Paid in your deals" : "Credits paid", credits(stats.volume), stats.books && `${credits(stats.books.held)} on hold`)),
      h("div", { class: "split" },
        card(may("admin") ? "Deals" : "Your deals", listDeals(join(held, recent), may("admin")), overflow({ "held deals": held }),
          recent.length >= latest && h("p", { class: "note" }, `These are the deals that are held, and the latest ${latest}.`)),
        card(may("admin") ? "Balances" : "Your balance", listAccounts(accounts.slice(0, most)), overflow({ accounts }))),
      card(who.bound ? "Your tasks" : "Tasks", listTasks(join(offers, open, assigned, requests), Boolean(who.bound)),
        overflow({ "open offers": offers, "open requests": open, "assigned requests": assigned }),
        requests.length >= latest && h("p", { class: "note" }, `These are the tasks that are under way, and the latest ${latest} requests.`)));
  });
}

/**
 * Joins lists, with each item once.
 * @template {{id: string}} Item
 * @param {Item[][]} lists
 */
const join = (...lists) => [...new Map(lists.flatMap((list) => list.slice(0, most)).map((item) => [item.id, item])).values()];

/** @param {Record<string, unknown[]>} lists */
function overflow(lists) {
  return Object.entries(lists).map(([name, list]) => list.length > most && h("p", { class: "warning" }, `Only ${most} of the ${name} are listed. The market commands list more.`));
}

/**
 * @param {string} state
 * @param {string} [reason]
 */
const stateOf = (state, reason) => [badge(state, tones[state]), reason && h("small", {}, ` ${clip(reason, 160)}`)];

/**
 * @param {Wire.MarketTask[]} tasks
 * @param {boolean} bounded
 */
function listTasks(tasks, bounded) {
  if (!tasks.length && bounded) return empty("You have no tasks", "A login that a filter bounds trades only if an admin lists it under market.bounded_traders.");
  if (!tasks.length) return empty("No open offers, and no requests", "Offer a folder of CSV files, a SQLite file or PostgreSQL tables.", "coppice market serve tables/ --price 5");
  return table(["Task", "Side", "Owner", "State", "#Price", "#Posted"], tasks.map((task) => [
    task.mql ? h("code", {}, clip(task.mql, 200)) : h("i", {}, task.name || clip(task.items?.join(", ") ?? "private", 200)), task.side,
    task.owner ? h("b", {}, task.owner) : h("i", {}, "someone else"),
    stateOf(task.state, task.reason), credits(task.price), ago(task.posted),
  ]));
}

/**
 * @param {Wire.MarketDeal[]} deals
 * @param {boolean} admin
 */
function listDeals(deals, admin) {
  if (!deals.length && !admin) return empty("You are party to no deal", "Only an admin sees those of others.");
  if (!deals.length) return empty("No deals yet", "A deal is made when an offer can answer a request at its price.", `coppice market ask "Get LastName where Country = 'Brazil' with price = 30"`);
  return table(["Buyer", "Sellers", "Bought", "State", "#Price", "#When"], deals.map((deal) => [
    h("b", {}, deal.buyer), deal.sales?.map(({ seller, site }) => (site ? `${seller}@${site}` : seller)).join(", "),
    [countOf(deal.rows, "row"), h("small", {}, ` ${clip(deal.columns?.join(", ") ?? "", 60)}`)],
    stateOf(deal.state, deal.reason), h("span", { title: deal.how }, credits(deal.price)), ago(deal.time),
  ]));
}

/** @param {Wire.MarketAccount[]} accounts */
function listAccounts(accounts) {
  if (!accounts.length) return empty("No accounts", "An admin opens one by funding it.", "coppice market fund ann 100");
  return table(["Account", "#Balance", "#Held", "#Owed"], accounts.map(({ name, balance, held, owed }) =>
    [h("b", {}, name), credits(balance), credits(held), credits(owed)]));
}
