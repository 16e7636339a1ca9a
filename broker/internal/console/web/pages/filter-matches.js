// The live list of the messages that match a filter.
import { reasonOf, Refusal, watch } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { clip, count } from "../lib/format.js";
import { badge, empty } from "../lib/widgets.js";

const mostShown = 50;
const retryAfter = 2000;

export class Matches {
  #state = h("span", { id: "live" });
  #pause = h("button", { type: "button", hidden: true, onclick: () => this.#setPaused(!this.#paused) }, "Pause");
  #advice = h("div");
  #list = h("ol", { id: "matches", onkeydown: this.#press.bind(this) });
  element = h("div", {}, h("div", { class: "toolbar" }, this.#state, this.#pause), this.#advice, this.#list);

  #paused = false;
  #onPick;

  /** @param {(match: Wire.Match, byUser: boolean) => void} onPick */
  constructor(onPick) {
    this.#onPick = onPick;
    this.clear();
  }

  clear() {
    this.#list.replaceChildren();
    this.#pause.hidden = true;
    fill(this.#state);
    fill(this.#advice, empty("Type a filter", "Matching messages appear here as they are published. The filter true matches them all."));
  }

  /**
   * Lists matches until the signal ends it, and carries on after a broken connection.
   * @param {Wire.Wish} wish
   * @param {AbortSignal} signal
   */
  async follow(wish, signal) {
    this.clear();
    this.#setPaused(false);
    fill(this.#advice, empty("Nothing has matched yet", "Only messages published from now on are shown. To publish one:", `coppice pub '{"origin":"SFO","delay":45}'`));
    let [matched, gap] = [0, ""];
    while (!signal.aborted) {
      try {
        for await (const frame of watch(wish, signal)) {
          if (signal.aborted) return;
          matched += frame.matched;
          gap = frame.gap ?? gap;
          this.#pause.hidden = false;
          this.#add(frame.latest ?? []);
          if (frame.ended) return fill(this.#state, badge("ended", "bad"), ` ${frame.ended}`);
          fill(this.#state, badge("live", "good"), ` ${count(matched)} matched`, gap && `, and some missed: ${gap}`);
        }
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof Refusal && error.code < 500) return fill(this.#state, badge("refused", "bad"), ` ${reasonOf(error)}`);
      }
      gap = "the connection broke";
      fill(this.#state, badge("reconnecting", "warn"));
      await new Promise((resolve) => setTimeout(resolve, retryAfter));
    }
  }

  /** @param {boolean} paused */
  #setPaused(paused) {
    this.#paused = paused;
    this.#pause.textContent = paused ? "Resume" : "Pause";
  }

  /** @param {Wire.Match[]} matches */
  #add(matches) {
    if (this.#paused || !matches.length) return;
    fill(this.#advice);
    if (!this.#list.children.length) this.#onPick(matches[0], false);
    for (const match of matches) {
      const button = h("button", { type: "button", tabindex: -1, onclick: () => this.#onPick(match, true), onfocus: () => this.#setPaused(true) },
        match.payload ? colour(clip(match.payload, 400)) : h("i", {}, "no payload"));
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
 * Colours JSON's keys, strings and numbers without parsing it, so that the text stays exactly as it was published.
 * @param {string} payload
 */
function colour(payload) {
  if (!/^\s*[[{]/.test(payload)) return payload;
  return payload.split(/("(?:[^"\\]|\\.)*"(?:\s*:)?|-?\d[\d.eE+-]*)/).map((token, i) =>
    i % 2 ? h("span", { class: token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "number" }, token) : [token, h("wbr")]).flat();
}
