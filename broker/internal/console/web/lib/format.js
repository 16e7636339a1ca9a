// Spells figures for people.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @param {number} n */
export const count = (n) => whole.format(Math.round(n));

/** @param {number} n */
export const credits = (n) => cents.format(n);

/** @param {number | undefined} n */
export const rate = (n) => (n === undefined ? "–" : `${n < 10 ? Number(n.toFixed(1)) : short.format(Math.round(n))}/s`);

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * @param {number} n
 * @param {string} noun
 */
export const countOf = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000));
  if (seconds < 60) return `${seconds} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86400)} d ago`;
}

/**
 * @param {string} text
 * @param {number} most
 */
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Turns totals into rates, each from one reading to the next. */
export class Rates {
  /** @type {Map<string, number>} */
  #totals = new Map();
  #time = 0;

  /**
   * Returns the rate of each total that the reading before had too.
   * @param {[string, number][]} totals
   */
  read(totals) {
    const now = performance.now();
    /** @type {Map<string, number>} */
    const rates = new Map();
    for (const [key, total] of totals) {
      const before = this.#totals.get(key);
      if (before !== undefined) rates.set(key, (Math.max(0, total - before) * 1000) / (now - this.#time));
    }
    this.#totals = new Map(totals);
    this.#time = now;
    return rates;
  }
}
