// The frame of the console: which page is shown, for whom, and in which theme.
import { call, poll } from "./lib/api.js";
import { fill, h, part } from "./lib/dom.js";
import { showFilter } from "./pages/filter.js";
import { showInterests } from "./pages/interests.js";
import { showMarket } from "./pages/market.js";
import { showObjects } from "./pages/objects.js";
import { showSites } from "./pages/sites.js";
import { showTree } from "./pages/tree.js";

const pages = [
  { name: "tree", title: "Tree", show: showTree },
  { name: "filter", title: "Filter", show: showFilter },
  { name: "interests", title: "Interests", show: showInterests },
  { name: "sites", title: "Sites", show: showSites },
  { name: "objects", title: "Objects", show: showObjects },
  { name: "market", title: "Market", show: showMarket },
];

let showing = new AbortController();

/**
 * @param {string} site
 * @param {string[]} roles
 */
function route(site, roles) {
  const [, name, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const page = pages.find((candidate) => candidate.name === name) ?? pages[0];
  document.title = `${page.title} · ${site} · Coppice`;
  fill(part("nav"), pages.map((each, i) =>
    h("a", { href: `#${each.name}`, "aria-current": each === page ? "page" : undefined, title: `Press ${i + 1}` }, each.title)));

  showing.abort();
  showing = new AbortController();
  const root = part("main");
  if (root.contains(document.activeElement)) root.focus({ preventScroll: true });
  root.replaceChildren();
  page.show({ root, query: new URLSearchParams(query), may: (role) => roles.includes(role), signal: showing.signal });
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof Element && event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  const name = event.key === "/" ? "filter" : pages[Number(event.key) - 1]?.name;
  if (!name) return;
  event.preventDefault();
  if (!location.hash.startsWith(`#${name}`)) location.hash = name;
  else document.getElementById("filter-box")?.focus();
}

function offerThemes() {
  const button = part("#theme");
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const other = () => ((document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const label = () => {
    button.ariaLabel = button.title = `Use the ${other()} theme`;
  };
  try {
    const chosen = localStorage.getItem("coppice-theme");
    if (chosen) document.documentElement.dataset.theme = chosen;
  } catch {
    // A browser that allows no storage starts in the system's theme.
  }
  label();
  prefersDark.onchange = label;
  button.onclick = () => {
    const theme = (document.documentElement.dataset.theme = other());
    label();
    localStorage.setItem("coppice-theme", theme);
  };
}

offerThemes();
const starting = new AbortController();
poll(starting.signal, async () => {
  const [hello, status] = await Promise.all([
    call("coppice.api.hello", {}, starting.signal),
    call("coppice.api.status", { limit: 1 }, starting.signal),
  ]);
  starting.abort();
  const roles = hello.roles ?? [];
  fill(part("#who"), h("span", { title: `Node ${status.node}, version ${status.version}` }, "site ", h("b", {}, status.site)),
    hello.user && h("span", { title: `Roles: ${roles.join(", ")}` }, "as ", h("b", {}, hello.user)));
  addEventListener("hashchange", () => route(status.site, roles));
  addEventListener("keydown", shortcut);
  route(status.site, roles);
});
