// Talks to the broker.
import { fill, part } from "./dom.js";

/** The broker's refusal of a request. */
export class Refusal extends Error {
  /** @param {Wire.Error} error */
  constructor({ code, description, column }) {
    super(description);
    this.code = code;
    this.column = column;
  }
}

/**
 * Resolves a path beside the page. It leaves out a login in the page's address, which fetch would refuse.
 * @param {string} path
 */
export function address(path) {
  return new URL(path, location.origin + location.pathname).href;
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {AbortSignal} signal
 */
async function post(path, body, signal) {
  const response = await fetch(address(`console/${path}`), { method: "POST", body: JSON.stringify(body), signal });
  if (!response.ok) throw refusalIn(response.status, await response.text());
  return response;
}

/**
 * @param {number} code
 * @param {string} body
 */
function refusalIn(code, body) {
  try {
    return new Refusal(/** @type {Wire.Failure} */ (JSON.parse(body)).error);
  } catch {
    return new Refusal({ code, description: body.trim() || `HTTP status ${code}` });
  }
}

/**
 * Makes a request to the API, as the user who logged in.
 * @template {keyof Wire.Calls} Subject
 * @param {Subject} subject
 * @param {Wire.Calls[Subject][0]} request
 * @param {AbortSignal} signal
 * @returns {Promise<Wire.Calls[Subject][1]>}
 */
export async function call(subject, request, signal) {
  return (await post(`api/${subject}`, request, signal)).json();
}

/**
 * For catch: turns a refusal for lack of rights into nothing, so that the rest of a page is still shown.
 * @param {unknown} error
 */
export function forbidden(error) {
  if (error instanceof Refusal && error.code === 403) return undefined;
  throw error;
}

/**
 * @param {Wire.Wish} wish
 * @param {AbortSignal} signal
 * @returns {Promise<Wire.Snippet[]>}
 */
export async function snippets(wish, signal) {
  return (await post("snippets", wish, signal)).json();
}

/**
 * Declares an interest, which lasts until the signal ends it, and yields its frames.
 * @param {Wire.Wish} wish
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Wire.Frame>}
 */
export async function* watch(wish, signal) {
  const reader = (await post("watch", wish, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; (chunk = await reader?.read()) && !chunk.done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/**
 * Stores a file as an object. Only XMLHttpRequest reports how far an upload has come.
 * @param {File} file
 * @param {string} name
 * @param {string[]} labels
 * @param {(share: number) => void} progress
 * @returns {Promise<Wire.ObjectInfo>}
 */
export function upload(file, name, labels, progress) {
  const query = new URLSearchParams([["name", name], ...labels.map((label) => ["label", label])]);
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address(`console/upload?${query}`));
    request.upload.onprogress = (event) => progress(event.loaded / (event.total || 1));
    request.onerror = () => reject(new Error("the upload broke off, and nothing was stored"));
    request.onload = () => {
      if (request.status === 200) resolve(JSON.parse(request.responseText));
      else reject(refusalIn(request.status, request.responseText));
    };
    request.send(file);
  });
}

/**
 * Says what went wrong, in words for the page.
 * @param {unknown} error
 */
export function reasonOf(error) {
  if (error instanceof TypeError) return "the broker cannot be reached";
  return error instanceof Error ? error.message : String(error);
}

/**
 * Calls refresh about once a second while the page is in sight, until the signal ends it. A slow broker is asked less
 * often. The function returned asks for a refresh at once.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} refresh
 */
export function poll(signal, refresh) {
  let wake = () => {};
  let wanted = false;
  const loop = async () => {
    while (!signal.aborted) {
      const began = performance.now();
      wanted = false;
      try {
        await refresh();
        fill(part("#trouble"));
      } catch (error) {
        if (!signal.aborted) fill(part("#trouble"), `Not up to date: ${reasonOf(error)}. Trying again.`);
      }
      const pause = Math.min(15_000, Math.max(1000, 4 * (performance.now() - began)));
      while (!wanted && !signal.aborted) {
        await new Promise((resolve) => setTimeout((wake = () => resolve(null)), pause));
        wanted ||= !document.hidden;
      }
    }
  };
  void loop();
  return () => {
    wanted = true;
    wake();
  };
}

/**
 * Reads a part's section of a status. One that failed is thrown.
 * @template {keyof Sections} Name
 * @param {Wire.Status} status
 * @param {Name} name
 */
export function section(status, name) {
  const found = status.sections?.[name];
  if (found instanceof Object && "error" in found) throw new Error(String(found.error));
  return /** @type {Sections[Name] | undefined} */ (found);
}

/** @typedef {{sites: Wire.SitesStatus, retention: Wire.RetentionStatus, cut_off: Wire.CutOff[], nodes: Wire.NodeStatus[]}} Sections */
