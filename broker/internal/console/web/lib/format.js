// Spells figures for people.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @param {number} n */
export const count = (n) => whole.format(Math.round(n));

/** @param {number} n */
export const credits = (n) => cents.format(n);

/**
 * Keeps a figure that is not zero from reading as zero.
 * @param {number} n
 */
export const small = (n) => (n < 1 ? fine.format(n) : String(Number(n.toFixed(1))));

/** @param {number | undefined} n */
export const rate = (n) => (n === undefined ? "–" : `${n < 10 ? small(n) : short.format(Math.round(n))}/s`);

/** @param {number} share */
export const percent = (share) => `${share < 0.01 ? small(100 * share) : Math.round(100 * share)}%`;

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

/** Turns totals into rates: each since the last reading that differed, within a minute, so that a trickle is not none. */
export class Rates {
  /** @type {{time: number, totals: Map<string, number>}[]} */
  #readings = [];

  /**
   * Returns the rate of each total that an earlier reading had too.
   * @param {[string, number][]} totals
   */
  read(totals) {
    const now = performance.now();
    this.#readings = this.#readings.filter(({ time }) => now - time < 60_000);
    /** @type {Map<string, number>} */
    const rates = new Map();
    for (const [key, total] of totals) {
      const earlier = this.#readings.filter((reading) => reading.totals.has(key));
      const before = earlier.findLast((reading) => reading.totals.get(key) !== total) ?? earlier.at(0);
      const gain = total - (before?.totals.get(key) ?? 0);
      if (before && gain >= 0) rates.set(key, (gain * 1000) / (now - before.time));
    }
    this.#readings.push({ time: now, totals: new Map(totals) });
    return rates;
  }
}
