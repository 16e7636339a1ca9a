// The Sites page: links, the feeds committed on them, and the chains along which objects travel.
import { call, section } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, clip, count, countOf, credits, rate, small } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, card, empty, heading, table, withheld } from "../lib/widgets.js";
import { drawMap } from "./sites-map.js";

/** @import { Page } from "../lib/widgets.js" */
/** @import { Line } from "./sites-map.js" */

/** @param {Page} page */
export function showSites({ root, who, may, signal }) {
  const body = h("div", { class: "stack" });
  root.append(heading("Sites", "A message crosses a link once, however many want it beyond, and not at all if nobody does."), body);

  const refresh = poll(signal, async () => {
    const [status, objects] = await Promise.all([
      call("coppice.api.status", { limit: 1 }, signal),
      !who.bound && may("subscriber") ? call("coppice.api.object.status", {}, signal) : undefined,
    ]);
    const sites = section(status, "sites");
    const groups = objects?.groups?.filter(({ chain }) => chain?.length) ?? [];
    if (!sites && section(status, "nodes")?.every(({ holder }) => !holder)) throw new Error("no node holds the lease, so the links are not known");
    if (!sites) {
      return fill(body, card("Map", empty("This site has no links", "It dials no other site, and none has dialled it since it started. Start a second broker, or see three at work in the demo.",
        "coppice serve --site b --listen 127.0.0.1:4223 --data b --peer nats://127.0.0.1:4222", "coppice demo --sites")));
    }
    if (!may("admin") && !sites.paths?.length) {
      return fill(body, card("Map", empty("No other site is in reach", "This site is set up for links, and none is up. An admin is shown why.")));
    }
    fill(body,
      card("Map", drawMap(status.site, sites.paths?.map(({ path }) => path ?? []) ?? [], linesOf(status.site, sites, groups), Math.max(320, body.clientWidth - 40)),
        h("p", { class: "legend" }, ["link", "feed", "chain"].map((kind) => h("span", { class: kind }, kind === "chain" ? "object chain" : kind)))),
      may("admin") ? card("Links", listLinks(sites))
        : h("p", { class: "card withheld" }, "The map has only the links that are up. Feeds, and links that are down, are shown only to an admin."),
      may("admin") && Boolean(sites.boundary?.length) && card("What each site may have", listBoundary(sites)),
      may("admin") && card("Commitments", listCommitments(status.site, sites)),
      h("div", { class: "split even" }, objects ? card("Object chains", listChains(groups, status.site, sites)) : who.bound && withheld("Object chains", who),
        card("Cheapest paths", !sites.paths?.length ? h("i", {}, "No other site is in reach.") : table(["Site", "Path", "#Round trip"], (sites.paths ?? []).map(({ site, path, cost_ms }) =>
          [h("b", {}, site), path?.join(" → "), milliseconds(cost_ms)])))));
  });
  matchMedia("(max-width: 760px)").addEventListener("change", refresh, { signal });
}

/** @param {number} ms */
const milliseconds = (ms) => `${small(ms)} ms`;

/**
 * Reports whether anything can pass between two sites. A feed takes one link of this site's, and a chain any path.
 * @param {string} here
 * @param {Wire.SitesStatus} sites
 * @param {string} from
 * @param {string} to
 * @param {"feed" | "chain"} kind
 */
function flows(here, { links, paths }, from, to, kind) {
  const reached = kind === "feed" ? links?.filter(({ up }) => up) : paths;
  return [from, to].every((end) => end === here || reached?.some(({ site }) => site === end));
}

/**
 * @param {string} here
 * @param {Wire.SitesStatus} sites
 * @param {Wire.ObjectGroup[]} groups
 */
function linesOf(here, sites, groups) {
  const { links, paths, commitments } = sites;
  /** @type {Map<string, Line>} */
  const lines = new Map();
  /** @type {(a: string, b: string, kind: Line["kind"], label: string) => void} */
  const join = (a, b, kind, label) => void lines.set(JSON.stringify([a, b].sort()), { from: a, to: b, kind, label });
  for (const { path } of paths ?? []) path?.slice(1).forEach((site, i) => join(path[i], site, "link", ""));
  for (const { site, url, up, cost_ms } of (links ?? []).toSorted((a, b) => Number(a.up) - Number(b.up))) {
    join(here, site || url || "?", up ? "link" : "down", up ? milliseconds(cost_ms ?? 0) : "down");
  }

  /** @type {Map<string, number>} */
  const counts = new Map();
  /** @type {(from: string, to: string, kind: "feed" | "chain") => void} */
  const flow = (from, to, kind) => {
    const key = JSON.stringify([from, to, kind]);
    const n = (counts.get(key) ?? 0) + 1;
    counts.set(key, n);
    lines.set(key, { from, to, kind, label: countOf(n, kind), stalled: !flows(here, sites, from, to, kind) });
  };
  for (const { provider, consumer } of commitments ?? []) flow(provider, consumer, "feed");
  for (const edge of groups.flatMap(({ chain }) => chain ?? [])) {
    flow(edge.from, edge.to, "chain");
    if (edge.flow === "=") flow(edge.to, edge.from, "chain");
  }
  return [...lines.values()];
}

/** @param {Wire.SitesStatus} sites */
function listLinks({ links, peers }) {
  if (!links?.length) return h("i", {}, "This site dials no other, and none has dialled it since it started.");
  return table(["Site", "State", "#Messages in", "#Messages out", "#Received", "#Sent", "#Cap", "#Earned", "#Spent"], (links ?? []).map((each) => {
    const peer = peers?.find(({ site }) => site === each.site);
    return [
      h("b", {}, each.site || each.url), each.up ? badge("up", "good") : [badge("down", "bad"), h("small", {}, ` ${each.reason ?? ""}`)],
      count(peer?.messages_received ?? 0), count(peer?.messages_sent ?? 0), bytes(each.bytes_received), bytes(each.bytes_sent),
      each.cap ? `${bytes(each.cap)}/s` : "none", credits(peer?.earned ?? 0), credits(peer?.spent ?? 0),
    ];
  }));
}

/** @param {Wire.SitesStatus} sites */
function listBoundary({ boundary }) {
  return table(["Site", "Events", "Open", "#Credit", "#Owes"], (boundary ?? []).map(({ site, see, open, credit, owes }) => [
    h("b", {}, site), see ? h("code", {}, clip(see, 160)) : "all", open?.join(", ") || "nothing else",
    typeof credit === "number" ? credits(credit) : "–", credits(owes),
  ]));
}

/**
 * @param {string} here
 * @param {Wire.SitesStatus} sites
 */
function listCommitments(here, sites) {
  const { commitments, given, held } = sites;
  if (!commitments?.length && sites.links?.some(({ up }) => !up)) return empty("No feeds just now", "A link is down. Any feeds that came over it are agreed again once it is up.");
  if (!commitments?.length) return empty("No feeds", "Subscribe at one site to what is published at another, and they agree on a feed.", "coppice sub 'delay > 30' --rate 10 --delay 1s");
  return [
    table(["Filter", "Path", "Kind", "Terms", "#Sharers", "#Breaches"], commitments.toSorted((a, b) => a.filter.localeCompare(b.filter) || a.id.localeCompare(b.id)).map(({ provider, consumer, filter, path, kind, terms, per, paid_with, lapses, sharers, breaches }) => [
      h("code", {}, clip(filter, 160)), path?.join(" → "), [flows(here, sites, provider, consumer, "feed") ? badge(kind, kind === "thinned" ? "plain" : "good") : badge(`${kind}, link down`, "bad"), lapses && badge("cut off", "warn")],
      [terms.rate && rate(terms.rate) + (per ? ` per ${per.join(", ")}` : ""), terms.delay && `within ${terms.delay}`,
        terms.price && `${credits(terms.price)} an hour`, paid_with && "paid with another feed"].filter(Boolean).join(", ") || "at once, free",
      sharers ? count(sharers) : "–", breaches ? badge(count(breaches), "bad") : "0",
    ])),
    given + held > commitments.length && h("p", { class: "note" }, `These are the first of ${count(given + held)}.`),
  ];
}

/**
 * @param {Wire.ObjectGroup[]} groups
 * @param {string} here
 * @param {Wire.SitesStatus} sites
 */
function listChains(groups, here, sites) {
  if (!groups.length) return empty("No chains", "One forms when a site follows another's objects.", "coppice object follow --label example.org/maps");
  /** @param {Wire.ObjectEdge} edge */
  const spell = ({ from, to, flow }) => badge(`${from} ${flow === "=" ? "↔" : "→"} ${to}${flow === "~" ? ", descriptions" : ""}`, flows(here, sites, from, to, "chain") ? "plain" : "bad");
  return table(["Group", "Chain"], groups.map(({ group, chain, degraded }) =>
    [[group, " ", degraded && badge("degraded", "warn")], h("div", { class: "chips" }, chain?.map(spell))]));
}
