// Shows the code that follows a filter, one language at a time.
import { fill, h } from "./dom.js";
import { copier } from "./widgets.js";

export class Snippets {
  #names = h("div", { class: "switch", role: "group", "aria-label": "Language" });
  #note = h("p", { class: "note" });
  #text = h("pre", { id: "snippet" });
  #toolbar = h("div", { class: "toolbar" }, this.#names, copier(this.#text));
  element = h("div", { class: "snippets" }, this.#toolbar, this.#text, this.#note);
  #name = "";

  /** @param {Wire.Snippet[]} all */
  show(all) {
    const shown = all.find(({ name }) => name === this.#name) ?? all.at(0);
    this.#toolbar.hidden = !shown;
    fill(this.#note, shown?.note);
    fill(this.#text, shown?.code ?? h("i", {}, "The code appears once the filter is valid."));
    fill(this.#names, all.map(({ name }) => h("button", { type: "button", "aria-pressed": name === shown?.name, onclick: () => {
      this.#name = name;
      this.show(all);
    } }, name)));
  }
}
