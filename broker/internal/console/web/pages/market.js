// The market page: what is asked and offered, the deals that came of it, and who has what.
import { call, poll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, clip, count, countOf, credits } from "../lib/format.js";
import { badge, card, empty, heading, lacking, table, tile } from "../lib/widgets.js";

/** @import { Page } from "../lib/widgets.js" */

const latest = 12;

/** @type {Record<string, "good" | "warn" | "bad">} */
const tones = { open: "warn", assigned: "warn", held: "warn", done: "good", paid: "good", failed: "bad", refused: "bad", released: "bad" };

/** @param {Page} page */
export function showMarket({ root, may, signal }) {
  const body = h("div", { class: "stack" });
  root.append(heading("The market", "Buyers ask for data and name a price. Sellers answer from their own databases, and are paid on delivery."), body);
  if (!may("subscriber") && !may("publisher")) return root.append(lacking("subscriber"));

  poll(signal, async () => {
    const [stats, offers, requests, deals, accounts] = await Promise.all([
      call("coppice.api.market.stats", {}, signal),
      call("coppice.api.market.tasks", { side: "offer", state: "open" }, signal),
      call("coppice.api.market.tasks", { side: "request", limit: latest }, signal),
      call("coppice.api.market.deals", { limit: latest }, signal),
      call("coppice.api.market.balance", {}, signal),
    ]);
    fill(body,
      h("div", { class: "tiles" },
        tile("Open offers", count(stats.offers), `${countOf(stats.jobs, "job")} under way`),
        tile("Open requests", count(stats.requests), stats.topics?.length ? `most asked for: ${clip(stats.topics[0].item, 30)}` : "none asked yet"),
        tile("Deals", count(stats.events?.deal ?? 0), `${count(stats.events?.released ?? 0)} released unpaid`),
        tile("Credits paid", credits(stats.volume), stats.books && `${credits(stats.books.held)} on hold`)),
      h("div", { class: "split" }, card("Deals", listDeals(deals ?? [])), card("Balances", listAccounts(accounts ?? []))),
      card("Tasks", listTasks([...(offers ?? []), ...(requests ?? [])])));
  });
}

/**
 * @param {string} state
 * @param {string} [reason]
 */
const stateOf = (state, reason) => [badge(state, tones[state]), reason && h("small", {}, ` ${clip(reason, 160)}`)];

/** @param {Wire.MarketTask[]} tasks */
function listTasks(tasks) {
  if (!tasks.length) return empty("No tasks", "Offer a folder of CSV files, a SQLite file or PostgreSQL tables.", "coppice market serve tables/ --price 5");
  return table(["Task", "Side", "Owner", "State", "#Price", "#Posted"], tasks.map((task) => [
    task.mql ? h("code", {}, clip(task.mql, 200)) : h("i", {}, task.name || clip(task.items?.join(", ") ?? "private", 200)), task.side,
    task.owner ? h("b", {}, task.owner) : h("i", {}, "someone else"),
    stateOf(task.state, task.reason), credits(task.price), ago(task.posted),
  ]));
}

/** @param {Wire.MarketDeal[]} deals */
function listDeals(deals) {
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
