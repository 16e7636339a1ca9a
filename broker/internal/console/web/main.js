// The frame of the console: which page is shown, for whom, and in which theme.
import { ask, reasonOf, refusedWith } from "./lib/api.js";
import { fill, h, part } from "./lib/dom.js";
import { oneAtATime, poll } from "./lib/live.js";
import { empty } from "./lib/widgets.js";
import { showDurable } from "./pages/durable.js";
import { showFilter } from "./pages/filter.js";
import { showInterests } from "./pages/interests.js";
import { showMarket } from "./pages/market.js";
import { showObjects } from "./pages/objects.js";
import { showSignIn } from "./pages/sign-in.js";
import { showSites } from "./pages/sites.js";
import { showTree } from "./pages/tree.js";
import { showViews } from "./pages/views.js";

const pages = [
  { name: "tree", title: "Tree", show: showTree },
  { name: "filter", title: "Filter", show: showFilter },
  { name: "views", title: "Views", show: showViews },
  { name: "interests", title: "Interests", show: showInterests },
  { name: "durable", title: "Durable", show: showDurable },
  { name: "sites", title: "Sites", show: showSites },
  { name: "objects", title: "Objects", show: showObjects },
  { name: "market", title: "Market", show: showMarket },
];

const forever = new AbortController().signal;
let showing = new AbortController();
/** @type {Wire.Who | undefined} It is undefined while the broker lets nobody in. */
let who;
/** The broker's last answer about the user. Whenever that changes, all that was shown goes. */
let standing = "";
let signingOut = false;

/** Ends the present page, and returns the place for the next. */
function clear() {
  showing.abort();
  showing = new AbortController();
  const root = part("main");
  if (root.contains(document.activeElement)) root.focus({ preventScroll: true });
  root.replaceChildren();
  return root;
}

function route() {
  if (!who) return;
  const { roles, site } = who;
  const [, name, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const page = pages.find((candidate) => candidate.name === name) ?? pages[0];
  document.title = `${page.title} · ${site} · Coppice`;
  fill(part("nav"), pages.map((each, i) =>
    h("a", { href: `#${each.name}`, "aria-current": each === page ? "page" : undefined, title: `Press ${i + 1}` }, each.title)));
  const root = clear();
  if (name === "sign-in" && who.may_sign_in) return offerSignIn("");
  page.show({ root, query: new URLSearchParams(query), who, may: (role) => roles?.includes(role) ?? false, signal: showing.signal });
}

/** @param {string} why */
function offerSignIn(why) {
  document.title = "Sign in · Coppice";
  showSignIn(clear(), showing.signal, why, () => recheck());
}

const signOut = oneAtATime(async () => {
  signingOut = true;
  await ask("sign-out", {}, forever).catch((error) => {
    signingOut = false;
    alert(`You are still signed in: ${reasonOf(error)}.`);
  });
  recheck();
});

/** @param {Wire.Who} user */
function describeUser({ site, node, version, user, roles, bound, signed_in: signedIn, may_sign_in: maySignIn }) {
  return [
    h("span", { title: `Node ${node}, version ${version}` }, "site ", h("b", {}, site)),
    user && h("span", { title: `Roles: ${roles?.join(", ")}${bound && `. Bounded by ${bound}`}` }, "as ", h("b", {}, user)),
    signedIn && h("button", { type: "button", id: "sign-out", onclick: signOut() }, "Sign out"),
    maySignIn && h("a", { class: "button", href: "#sign-in" }, "Sign in"),
  ];
}

async function checkUser() {
  const answer = await ask("who", {}, forever).catch((/** @type {unknown} */ error) => {
    if (error instanceof Error && refusedWith(error, 401, 403)) return error;
    throw error;
  });
  const now = answer instanceof Error ? answer.message : JSON.stringify(answer);
  if (now === standing) return;
  const lapsed = who?.signed_in && !signingOut;
  [standing, signingOut] = [now, false];
  who = answer instanceof Error ? undefined : answer;
  fill(part("#who"), who && describeUser(who));
  if (who) return route();
  fill(part("nav"));
  if (refusedWith(answer, 401)) offerSignIn(lapsed ? "Your session has ended: the broker has restarted, or your login has changed." : "");
  else clear().append(empty("The broker does not let this browser in", now));
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  if (!who || event.ctrlKey || event.metaKey || event.altKey) return;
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
addEventListener("hashchange", route);
addEventListener("keydown", shortcut);
const recheck = poll(forever, checkUser);
