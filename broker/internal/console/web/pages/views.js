// The Views page: pick a view, type a filter, and watch the records that match enter, change and leave.
import { ask, call, frames, reasonOf, refusedWith } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { FilterBox, pointAt } from "../lib/filter-box.js";
import { bytes, clip, count, countOf } from "../lib/format.js";
import { persist, poll } from "../lib/live.js";
import { Snippets } from "../lib/snippets.js";
import { badge, card, empty, heading, lacking, link, unretained } from "../lib/widgets.js";
import { Records } from "./views-table.js";

/** @import { Page } from "../lib/widgets.js" */

/** @param {Page} page */
export function showViews({ root, query, who, may, signal }) {
  const picker = h("select", { id: "view", "aria-label": "View", hidden: true });
  root.append(heading("Views", "A view keeps the latest record for each key. Those that match your filter enter, change and leave as it happens.", picker));
  if (!may("subscriber")) return root.append(lacking("subscriber"));
  if (!who.retains) return root.append(unretained("Views"));

  let name = query.get("view") ?? "";
  /** Which view is being watched: one that is added again under its name is another. */
  let watched = "";
  let watching = new AbortController();
  const records = new Records();
  const box = new FilterBox(watch, async (field) => records.valuesOf(field), "Every record. Type a filter to narrow them");
  const [about, verdict, state, advice] = [h("div", { id: "about" }), h("div", { id: "verdict", role: "status" }), h("p", { id: "live" }), h("div")];
  const snippets = new Snippets();
  const body = h("div", { class: "stack", hidden: true },
    h("section", { class: "card" }, box.element, verdict, about),
    h("div", { class: "split" }, card("Records", state, records.table),
      h("div", { class: "stack" }, records.plot, records.detail, card("Watch it from a shell", snippets.element))));
  root.append(advice, body);
  box.input.value = query.get("q") ?? "";

  function watch() {
    if (signal.aborted) return;
    watching.abort();
    watching = new AbortController();
    const attempt = AbortSignal.any([signal, watching.signal]);
    const wish = { view: name, filter: box.input.value.trim() && box.input.value };
    history.replaceState(null, "", link("views", { view: name, q: wish.filter }));
    records.begin(wish.filter);
    snippets.show([]);
    fill(verdict);
    fill(state, badge("connecting", "warn"));
    box.input.ariaInvalid = "false";
    void persist(attempt, async () => {
      let why = "";
      for await (const frame of frames("watch/view", wish, attempt)) {
        if (frame.reset) {
          why = frame.reason ?? "";
          if (!why) fill(verdict, frame.warnings?.map((warning) => h("p", { class: "warning" }, warning)));
          void persist(attempt, async () => snippets.show(await ask("snippets", wish, attempt)), () => {});
        }
        records.apply(frame);
        box.fields = records.fields;
        fill(state, frame.ready ? describeRows(frame.matching, records.size, who) : [badge("loading", "warn"), ` ${why ? `Starting again: ${why}. ` : ""}${count(frame.matching)} so far`]);
      }
    }, (error, final) => {
      if (final) records.begin(wish.filter);
      else records.freeze();
      if (!refusedWith(error, 400)) return fill(state, badge(final ? "ended" : "reconnecting", final ? "bad" : "warn"), ` ${reasonOf(error)}`);
      box.input.ariaInvalid = "true";
      fill(verdict, pointAt(wish.filter, error));
      fill(state, h("i", {}, "Nothing is being watched."));
    });
  }

  const refresh = poll(signal, async () => {
    const views = await allViews(signal);
    name ||= views[0]?.name ?? "";
    const view = views.find((each) => each.name === name);
    fill(picker, !view && h("option", { value: name }, name), views.map((each) => h("option", { value: each.name }, each.name)));
    picker.value = name;
    picker.hidden = !views.length;
    body.hidden = !view;
    if (!view) {
      watching.abort();
      watched = "";
      return fill(advice, h("section", { class: "card" }, name ? empty(`There is no view named ${name}`, "It appears here if it is added.")
        : who.bound ? empty("No views yet", "A login that no filter bounds can add one.")
        : empty("No views yet", "Add one, and publish to it.", "coppice view add vans --key id", may("publisher") && `coppice pub '{"id":7,"free":true,"lat":51.9,"lon":-8.47}'`)));
    }
    fill(advice);
    fill(about, describeView(view));
    // A watch that a suspension has ended begins again with the view.
    const identity = JSON.stringify([view.name, view.created, view.suspended]);
    if (identity === watched) return;
    watched = identity;
    records.setKey(view.key ?? []);
    watch();
  });
  picker.onchange = () => {
    name = picker.value;
    watching.abort();
    watched = box.input.value = "";
    body.hidden = true;
    refresh();
  };
}

/** @param {AbortSignal} signal */
async function allViews(signal) {
  /** @type {Wire.ViewInfo[]} */
  const all = [];
  for (;;) {
    const { views, total } = await call("coppice.api.view.list", { offset: all.length }, signal);
    all.push(...(views ?? []));
    if (!views?.length || all.length >= total) return all;
  }
}

/**
 * @param {number} matching
 * @param {number} shown
 * @param {Wire.Who} who
 */
function describeRows(matching, shown, who) {
  return [badge("live", "good"), ` ${matching ? countOf(matching, "record") : "No record"} ${matching > 1 ? "match" : "matches"}`, who.bound && " within your login's filter",
    shown < matching && h("span", { class: "note" }, `. Only ${count(shown)} have a row: narrow the filter to see the others.`)];
}

/** @param {Wire.ViewInfo} view */
function describeView(view) {
  const ignored = view.keyless + view.unordered + view.late;
  const counts = view.withheld ? ["its totals are withheld from your login"] : view.opening ? ["its records are being read"]
    : [`${countOf(view.keys, "record")} in all`, bytes(view.bytes), ignored > 0 && `${countOf(ignored, "message")} ignored for key or order`, view.behind > 0 && `${count(view.behind)} behind`];
  return [
    h("p", { class: "note" }, "Key ", h("code", {}, view.key?.join(", ")), view.filter && view.filter !== "true" && [" · of messages where ", h("code", {}, clip(view.filter, 160))],
      view.expire && ` · a record lasts ${view.expire}`, counts.filter(Boolean).map((text) => ` · ${text}`)),
    view.suspended && h("p", { class: "problem" }, `The view is suspended: ${view.suspended}`),
    view.incomplete && h("p", { class: "warning" }, `The view may lack records, or have old ones: ${view.incomplete}`),
    view.gap && h("p", { class: "warning" }, `The view has a gap: ${view.gap}`),
  ];
}
