// Keeps a page current, and says so whenever it is not.
import { isFinal, reasonOf } from "./api.js";
import { fill, part } from "./dom.js";

/** A refresh that takes this long leaves the page out of date. One that has been out of sight is so sooner. */
const [overdue, overdueOnReturn] = [3000, 300];
const retryAfter = 1000;

/** @type {Map<object, string>} Why each poll that is behind is so. */
const troubles = new Map();

/**
 * @param {object} source
 * @param {string} [reason]
 */
function report(source, reason) {
  if (reason) troubles.set(source, reason);
  else troubles.delete(source);
  const [first] = troubles.values();
  fill(part("#trouble"), first && `Not up to date: ${first}. Trying again.`);
  part("main").classList.toggle("stale", Boolean(first));
}

/**
 * Calls refresh about once a second while the page is in sight, until the signal ends it. A slow broker is asked less
 * often. The function returned asks for a refresh at once.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} refresh
 */
export function poll(signal, refresh) {
  let wake = () => {};
  let [wanted, returned] = [false, false];
  const hurry = () => {
    wanted = true;
    wake();
  };
  /** @param {string} [reason] */
  const note = (reason) => report(hurry, signal.aborted ? undefined : reason);
  const loop = async () => {
    while (!signal.aborted) {
      const began = performance.now();
      const late = returned ? setTimeout(note, overdueOnReturn, "this tab was out of sight") : setTimeout(note, overdue, "the broker does not answer");
      wanted = returned = false;
      await refresh().then(() => note(), (error) => note(reasonOf(error)));
      clearTimeout(late);
      const pause = Math.min(overdue, Math.max(1000, 4 * (performance.now() - began)));
      while (!wanted && !signal.aborted) {
        await new Promise((resolve) => setTimeout((wake = () => resolve(null)), pause));
        wanted ||= !document.hidden;
      }
    }
  };
  signal.addEventListener("abort", () => note());
  document.addEventListener("visibilitychange", () => {
    returned = !document.hidden;
    if (returned) hurry();
  }, { signal });
  void loop();
  return hurry;
}

/**
 * Makes an attempt until it works, is refused for good, or the signal ends it. onFailure hears of each that fails.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} attempt
 * @param {(error: unknown, final: boolean) => void} onFailure
 */
export async function persist(signal, attempt, onFailure) {
  while (!signal.aborted) {
    try {
      return await attempt();
    } catch (error) {
      if (signal.aborted) return;
      onFailure(error, isFinal(error));
      if (isFinal(error)) return;
    }
    await new Promise((resolve) => setTimeout(resolve, retryAfter));
  }
}

/**
 * Makes a handler of clicks that changes something. It ignores the rest of a double click, and any click while a change
 * is under way, since by then the button may mean the opposite.
 * @template {unknown[]} Arguments
 * @param {(...details: Arguments) => Promise<void>} change
 * @returns {(...details: Arguments) => (event: MouseEvent) => Promise<void>}
 */
export function oneAtATime(change) {
  let busy = false;
  return (...details) => async (event) => {
    if (busy || event.detail > 1) return;
    busy = true;
    await change(...details).finally(() => (busy = false));
  };
}
