// The live list of the messages that match a filter.
import { frames, reasonOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { persist } from "../lib/live.js";
import { payloadOf } from "../lib/message.js";
import { badge, empty } from "../lib/widgets.js";

const mostShown = 50;

export class Matches {
  #state = h("span", { id: "live" });
  #pause = h("button", { type: "button", id: "pause", hidden: true, onclick: () => this.#setPaused(!this.#paused) }, "Pause");
  #reach = h("div", { id: "reach" });
  #advice = h("div");
  #list = h("ol", { id: "matches", onkeydown: this.#press.bind(this) });
  element = h("div", {}, h("div", { class: "toolbar" }, this.#state, this.#pause), this.#reach, this.#advice, this.#list);

  #paused = false;
  #onPick;
  #mayPublish;

  /**
   * @param {(match: Wire.Shown, byUser: boolean) => void} onPick
   * @param {boolean} mayPublish
   */
  constructor(onPick, mayPublish) {
    this.#onPick = onPick;
    this.#mayPublish = mayPublish;
    this.clear();
  }

  clear() {
    this.#list.replaceChildren();
    this.#pause.hidden = true;
    fill(this.#state);
    fill(this.#reach);
    fill(this.#advice, empty("Type a filter", "Matching messages appear here as they are published. The filter true matches them all."));
  }

  /**
   * Lists matches until the signal ends it, and carries on after a broken connection.
   * @param {Wire.Wish} wish
   * @param {string[]} told The warnings that the page shows already.
   * @param {AbortSignal} signal
   */
  async follow(wish, told, signal) {
    this.clear();
    this.#setPaused(false);
    fill(this.#advice);
    fill(this.#state, badge("connecting", "warn"));
    let [matched, gap] = [0, ""];
    await persist(signal, async () => {
      /** @type {Wire.MatchFrame | undefined} */
      let first;
      for await (const frame of frames("watch", wish, signal)) {
        first ??= frame;
        matched += frame.matched;
        gap = frame.gap ?? gap;
        this.#pause.hidden = false;
        this.#add(frame.latest ?? []);
        const warnings = wish.everywhere ? warningsLeft(first, frame).filter((warning) => !told.includes(warning)) : [];
        const alone = wish.everywhere && !frame.sites?.length;
        fill(this.#state, alone ? badge("this site only", "warn") : badge("live", "good"), ` ${count(matched)} matched`, gap && `, and some may have been missed: ${gap}`,
          this.#paused && ". The list is paused.");
        fill(this.#reach, wish.everywhere && h("p", { class: "note" }, alone ? "No other site is sending its matches." : `From this site and ${frame.sites?.join(", ")}.`),
          warnings.map((warning) => h("p", { class: "warning" }, warning)));
        fill(this.#advice, !matched && empty("Nothing has matched yet", "Only messages published from now on are shown.", this.#mayPublish && `coppice pub '{"origin":"SFO","delay":45}'`));
      }
    }, (error, final) => {
      gap = reasonOf(error);
      fill(this.#state, badge(final ? "ended" : "reconnecting", final ? "bad" : "warn"), ` ${gap}`);
      fill(this.#reach);
      fill(this.#advice);
    });
  }

  /** @param {boolean} paused */
  #setPaused(paused) {
    this.#paused = paused;
    this.#pause.textContent = paused ? "Resume" : "Pause";
  }

  /** @param {Wire.Shown[]} matches */
  #add(matches) {
    if (this.#paused || !matches.length) return;
    if (!this.#list.children.length) this.#onPick(matches[0], false);
    for (const match of matches) {
      const button = h("button", { type: "button", tabindex: -1, onclick: () => this.#onPick(match, true), onfocus: () => this.#setPaused(true) },
        payloadOf(match, 400));
      this.#list.prepend(h("li", {}, button));
    }
    while (this.#list.children.length > mostShown) this.#list.lastChild?.remove();
    this.#list.querySelectorAll("button").forEach((button, i) => (button.tabIndex = i ? -1 : 0));
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const row = document.activeElement?.parentElement;
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector("button")?.focus();
  }
}

/**
 * Returns the first frame's warnings, but for those about a site that has agreed since.
 * @param {Wire.MatchFrame} first
 * @param {Wire.MatchFrame} latest
 */
function warningsLeft(first, latest) {
  const joined = latest.sites?.filter((site) => !first.sites?.includes(site)) ?? [];
  return first.warnings?.filter((warning) => !joined.some((site) => new RegExp(`^site ${site}[ :]`).test(warning))) ?? [];
}
