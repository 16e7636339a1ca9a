// Turns the pages of a list that may shrink meanwhile.
import { h } from "./dom.js";
import { count } from "./format.js";

export class Pager {
  /** Where each page up to the present one begins. They differ in length, since a reply holds only so much. */
  #offsets = [0];
  #onTurn;

  /** @param {() => void} onTurn */
  constructor(onTurn) {
    this.#onTurn = onTurn;
  }

  /**
   * Reads the present page, or else the last that the list still reaches.
   * @template Reply
   * @param {(offset: number) => Promise<Reply>} read
   * @param {(reply: Reply) => {shown: number, total: number}} measure
   */
  async read(read, measure) {
    for (;;) {
      const offset = this.#offsets[this.#offsets.length - 1];
      const reply = await read(offset);
      const { shown, total } = measure(reply);
      if (shown > 0 || offset === 0) return { reply, buttons: this.#buttons(offset, shown, total) };
      this.#offsets = this.#offsets.filter((each) => each === 0 || each < Math.min(offset, total));
    }
  }

  /**
   * @param {number} offset
   * @param {number} shown
   * @param {number} total
   */
  #buttons(offset, shown, total) {
    const before = this.#offsets.filter((each) => each < offset);
    /** @param {number[]} offsets */
    const turn = (offsets) => () => {
      this.#offsets = offsets;
      this.#onTurn();
    };
    return total > shown && h("div", { class: "toolbar pager" },
      h("small", {}, `${count(offset + 1)} to ${count(offset + shown)} of ${count(total)}`),
      h("div", { class: "actions" },
        h("button", { type: "button", disabled: !before.length, onclick: turn(before) }, "Previous"),
        h("button", { type: "button", disabled: offset + shown >= total, onclick: turn([...before, offset, offset + shown]) }, "Next")));
  }
}
