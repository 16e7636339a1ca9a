// The Objects page: browse by label, upload and download.
import { address, ask, call, reasonOf, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, bytes, count, countOf } from "../lib/format.js";
import { oneAtATime, poll } from "../lib/live.js";
import { badge, card, empty, heading, lacking, link, table } from "../lib/widgets.js";

/** @import { Page } from "../lib/widgets.js" */

/** @param {Page} page */
export function showObjects({ root, query, who, may, signal }) {
  root.append(heading("Objects", "Files and folders, labelled at their home and kept whole at every site that follows them."));
  if (!may("subscriber") && !may("publisher")) return root.append(lacking("subscriber"));

  const label = query.get("label") ?? "";
  const after = query.has("after") ? { name: query.get("after") ?? "", site: query.get("site") ?? "" } : undefined;
  const labels = h("div");
  const list = h("div", { id: "objects" });
  const outcome = h("p", { class: "problem", role: "alert" });
  root.append(h("div", { class: "split aside" }, card("Labels", labels),
    h("div", { class: "stack" }, card(label || "All objects", who.bound && h("p", { class: "note" }, "Only those within your login's filter are listed."), list, outcome), may("publisher") && card("Upload", uploader(label, signal, () => refresh())))));

  const fetchContent = oneAtATime((/** @type {Wire.ObjectName} */ object) =>
    call("coppice.api.object.fetch", object, signal).then(() => fill(outcome), (error) => fill(outcome, reasonOf(error))));

  /** @param {Wire.ObjectInfo} info */
  function action({ name, site, readable, state }) {
    if (!may("subscriber")) return "";
    if (readable) {
      const path = name.split("/").map(encodeURIComponent).join("/");
      return h("a", { class: "button", href: address(`objects/${path}?${new URLSearchParams({ site })}`), download: true, "aria-label": `Download ${name}` }, "Download");
    }
    return state === "meta" && h("button", { type: "button", "aria-label": `Fetch ${name}`, onclick: fetchContent({ name, site }) }, "Fetch");
  }

  const refresh = poll(signal, async () => {
    const [page, classes] = await Promise.all([
      call("coppice.api.object.list", { label, after }, signal),
      call("coppice.api.object.classes", {}, signal),
    ]);
    fill(labels, listLabels(classes, label));
    if (!page.objects?.length && after) return location.replace(link("objects", { label })); // the list has shrunk
    if (!page.objects?.length && who.bound) return fill(list, empty("None that you may see", "Your login's filter bounds objects too."));
    if (!page.objects?.length) {
      return fill(list, empty(label ? "Nothing has this label" : "No objects yet", "Upload a file, put one from the command line, or follow what another site has.",
        may("publisher") && "coppice object put charts/ --label example.org/maps", may("subscriber") && "coppice object follow --label example.org/maps"));
    }
    fill(list,
      table(["Name", "Home", "State", "#Size", "#Version", "#Written", ""], page.objects.map((info) => [
        [h("b", {}, info.name), h("small", {}, info.folder && ` folder of ${countOf(info.files, "file")}`, info.title && ` ${info.title}`),
          h("div", { class: "chips" }, info.labels?.map((each) => h("a", { class: "badge plain", href: link("objects", { label: each }) }, each)))],
        [info.site, info.author !== info.site && h("small", {}, ` ${info.author}`)], stateOf(info), bytes(info.size),
        count(info.version), ago(info.time), action(info),
      ])),
      h("div", { class: "actions" },
        after && h("a", { class: "button", href: link("objects", { label }) }, "First page"),
        page.next && h("a", { class: "button", href: link("objects", { label, after: page.next.name, site: page.next.site ?? "" }) }, "Next page")));
  });
}

/** @param {Wire.ObjectInfo} info */
function stateOf({ state, received, size, waiting }) {
  if (state !== "pending") return badge(state === "meta" ? "described" : state, state === "whole" ? "good" : "plain");
  return [h("progress", { value: received ?? 0, max: size || 1, "aria-label": "Received" }), waiting && h("small", {}, ` ${waiting}`)];
}

/**
 * @param {Wire.ObjectClasses} classes
 * @param {string} current
 */
function listLabels({ labels, truncated }, current) {
  /** @type {Map<string, Wire.ObjectClass[]>} */
  const beneath = new Map();
  for (const each of labels ?? []) {
    const parent = each.name.slice(0, Math.max(0, each.name.lastIndexOf("/")));
    beneath.set(parent, [...(beneath.get(parent) ?? []), each]);
  }
  /** @type {(parent: string) => HTMLElement | undefined} */
  const level = (parent) => beneath.get(parent) && h("ul", {}, beneath.get(parent)?.map(({ name, objects, description }) =>
    h("li", {}, h("a", { href: link("objects", { label: name }), title: description, "aria-current": name === current },
      h("span", {}, name.slice(parent.length).replace(/^\//, "")), h("small", {}, count(objects))), level(name))));
  return h("div", { class: "labels" }, h("a", { href: "#objects", "aria-current": !current }, "All objects"), level(""),
    truncated && h("p", { class: "note" }, "There are more labels than can be listed."));
}

/**
 * @param {string} label
 * @param {AbortSignal} signal
 * @param {() => void} onStored
 */
function uploader(label, signal, onStored) {
  const name = h("input", { id: "upload-name", type: "text", required: true, autocomplete: "off" });
  const file = h("input", { id: "upload-file", type: "file", required: true });
  const labels = h("input", { id: "upload-labels", type: "text", value: label, placeholder: "example.org/maps", autocomplete: "off" });
  const submit = h("button", { id: "upload", class: "primary" }, "Upload");
  const outcome = h("div", { id: "uploaded", role: "status" });

  // The question whether to replace is about one name and file, so it goes when either changes.
  name.oninput = () => fill(outcome);
  file.onchange = () => {
    name.value = file.files?.[0]?.name ?? "";
    fill(outcome);
  };

  /**
   * @param {boolean} replace
   * @returns {Promise<void>}
   */
  async function send(replace) {
    const chosen = file.files?.[0];
    if (!chosen || submit.disabled) return;
    const object = { name: name.value, labels: labels.value.split(",").map((each) => each.trim()).filter(Boolean), replace };
    submit.disabled = true;
    try {
      if (!replace && (await ask("taken", { name: object.name }, signal))) {
        if (name.value !== object.name) return;
        return fill(outcome, h("div", { class: "warning toolbar" }, h("span", {}, `This site has an object named ${object.name}. Replace it with a new version, or change the name.`),
          h("button", { type: "button", id: "replace", onclick: (event) => event.detail > 1 || send(true) }, "Replace")));
      }
      const info = await upload(chosen, object, (share) => fill(outcome, h("progress", { value: share, "aria-label": "Uploaded" })));
      fill(outcome, h("p", { class: "note" }, info.unchanged
        ? `${info.name} is unchanged, and stays at version ${info.version}.` : `Stored ${info.name} as version ${info.version}.`));
      file.value = name.value = "";
      onStored();
    } catch (error) {
      fill(outcome, h("p", { class: "problem" }, reasonOf(error)));
    } finally {
      submit.disabled = false;
    }
  }

  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    void send(false);
  }
  return [h("form", { onsubmit }, h("label", {}, "File", file), h("label", {}, "Name", name), h("label", {}, "Labels, with commas between", labels), submit), outcome];
}
