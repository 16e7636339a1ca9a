// The section of a durable interest's page in which its dead letters are read and redriven.
import { ask, call, isFinal, reasonOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, countOf } from "../lib/format.js";
import { oneAtATime } from "../lib/live.js";
import { wholeMessage } from "../lib/message.js";
import { card } from "../lib/widgets.js";

/** @type {import("./durable.js").Section} */
export function deadLetters({ signal }, refresh) {
  let after = 0;
  let confirming = false;
  let outcome = { text: "", failed: false };
  /** @type {{state: string, at: number, page: Wire.LetterPage} | undefined} Letters are large, so they are not read at each refresh. */
  let read;

  /** @param {() => void} change */
  const then = (change) => (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1) return;
    change();
    refresh();
  };

  const redrive = oneAtATime(async (/** @type {Wire.DurableName} */ name) => {
    try {
      const { count } = await call("coppice.api.durable.redrive", name, signal);
      outcome = { text: `${countOf(count, "dead letter")} went back to the workers.`, failed: false };
    } catch (error) {
      outcome = { text: isFinal(error) ? reasonOf(error) : `Some may not have gone back: ${reasonOf(error)}`, failed: true };
    }
    [confirming, after, read] = [false, 0, undefined];
    refresh();
  });

  /**
   * @param {Wire.DurableRow} each
   * @returns {Promise<Wire.LetterPage>}
   */
  async function lettersOf(each) {
    const state = JSON.stringify([each.created, each.dead, each.dropped, each.workers?.last_delivery, after]);
    if (read?.state === state && performance.now() - read.at < 10_000) return read.page;
    const page = await ask("dead", { name: each.name, owner: each.owner, after }, signal);
    read = { state, at: performance.now(), page };
    if (page.letters?.length || !after) return page;
    after = 0;
    return lettersOf(each);
  }

  return async (each) => {
    const page = await lettersOf(each);
    const letters = page.letters ?? [];
    const all = countOf(Math.max(each.dead, letters.length), "dead letter");
    confirming &&= letters.length > 0;
    return card("Dead letters",
      h("div", { class: "toolbar" },
        h("span", { id: "dead" }, !letters.length ? "There are none. A message becomes one at its delivery limit, or when a worker terminates it."
          : confirming ? `Send ${all} back to this interest's workers?` : `${all}, the oldest first`),
        letters.length > 0 && h("div", { class: "actions" }, confirming
          ? [h("button", { type: "button", id: "confirm", class: "primary", onclick: redrive({ name: each.name, owner: each.owner }) }, "Redrive"),
            h("button", { type: "button", onclick: then(() => (confirming = false)) }, "Cancel")]
          : h("button", { type: "button", id: "redrive", onclick: then(() => (confirming = true)) }, "Redrive all"))),
      h("p", { id: "redriven", class: outcome.failed ? "problem" : "note", role: "status" }, outcome.text),
      h("ol", { id: "letters" }, letters.map(({ time, reason, message }) =>
        h("li", {}, h("div", { class: "when" }, h("b", {}, reason), h("time", { datetime: time }, ago(time))), wholeMessage(message)))),
      h("div", { class: "actions pager" },
        after > 0 && h("button", { type: "button", onclick: then(() => (after = 0)) }, "First page"),
        page.more && h("button", { type: "button", id: "later", onclick: then(() => (after = letters[letters.length - 1].sequence)) }, "Next page")));
  };
}
