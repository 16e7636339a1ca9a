// Talks to the broker. Every request has a time limit, since a broker that hangs breaks no connection.

const answerTime = 20_000;
/** A stream has a frame every second, so one that is silent for this long has broken. */
const streamSilence = 4000;
const uploadSilence = 90_000;

/** Marks the page's requests, so that a refused login does not have the browser ask for another by itself. */
const fromPage = { "X-Requested-With": "console" };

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
 * @param {unknown} error
 * @param {number[]} codes
 */
export const refusedWith = (error, ...codes) => error instanceof Refusal && codes.includes(error.code);

/**
 * Tells a fault in what was asked from one that may pass.
 * @param {unknown} error
 */
export const isFinal = (error) => error instanceof Refusal && error.code < 500 && error.code !== 429;

/**
 * Says what went wrong, in words for the page.
 * @param {unknown} error
 */
export function reasonOf(error) {
  if (error instanceof TypeError) return "the broker cannot be reached";
  if (error instanceof DOMException) return "the broker does not answer";
  return error instanceof Error ? error.message : String(error);
}

/**
 * Resolves a path beside the page. It leaves out a login in the page's address, which fetch would refuse.
 * @param {string} path
 */
export function address(path) {
  return new URL(`console/${path}`, location.origin + location.pathname).href;
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {AbortSignal} signal
 * @param {Record<string, string>} headers
 */
async function post(path, body, signal, headers = {}) {
  const response = await fetch(address(path), { method: "POST", body: JSON.stringify(body), signal, headers: { ...fromPage, ...headers } });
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
    const description = body.trim();
    return new Refusal({ code, description: description && !description.startsWith("<") ? description : `HTTP status ${code}` });
  }
}

/** @param {AbortSignal} signal */
const limited = (signal) => AbortSignal.any([signal, AbortSignal.timeout(answerTime)]);

/**
 * Makes a request to the API, as the user who logged in.
 * @template {keyof Wire.Calls} Subject
 * @param {Subject} subject
 * @param {Wire.Calls[Subject][0]} request
 * @param {AbortSignal} signal
 * @returns {Promise<Wire.Calls[Subject][1]>}
 */
export async function call(subject, request, signal) {
  return (await post(`api/${subject}`, request, limited(signal))).json();
}

/**
 * Makes a request that the console answers itself.
 * @template {keyof Wire.Routes} Route
 * @param {Route} route
 * @param {Wire.Routes[Route][0]} request
 * @param {AbortSignal} signal
 * @returns {Promise<Wire.Routes[Route][1]>}
 */
export async function ask(route, request, signal) {
  return (await post(route, request, limited(signal))).json();
}

/**
 * @param {string} user
 * @param {string} secret
 * @param {AbortSignal} signal
 */
export async function signIn(user, secret, signal) {
  const bytes = new TextEncoder().encode(`${user}:${secret}`);
  await post("sign-in", {}, limited(signal), { Authorization: `Basic ${btoa(String.fromCharCode(...bytes))}` });
}

/** @typedef {{"watch": Wire.MatchFrame, "watch/view": Wire.TableFrame}} Streams */

/**
 * Yields a stream's frames. It ends only by throwing: for the signal, a refusal or a break.
 * @template {keyof Streams} Route
 * @param {Route} route
 * @param {Wire.Wish} wish
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Streams[Route]>}
 */
export async function* frames(route, wish, signal) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), answerTime);
  try {
    const reader = (await post(route, wish, AbortSignal.any([signal, silence.signal]))).body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; (chunk = await reader?.read()) && !chunk.done; ) {
      clearTimeout(timer);
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop() ?? "";
      for (const frame of lines.map((line) => JSON.parse(line))) {
        signal.throwIfAborted();
        if (frame.error) throw new Refusal(frame.error);
        yield frame;
      }
      timer = setTimeout(() => silence.abort(), streamSilence);
    }
    throw new Error("the connection broke");
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

/**
 * Stores a file as an object. Only XMLHttpRequest reports how far an upload has come.
 * @param {File} file
 * @param {{name: string, labels: string[], replace: boolean}} object
 * @param {(share: number) => void} progress
 * @returns {Promise<Wire.ObjectInfo>}
 */
export function upload(file, { name, labels, replace }, progress) {
  const query = new URLSearchParams([["name", name], ...labels.map((label) => ["label", label])]);
  if (replace) query.set("replace", "");
  const request = new XMLHttpRequest();
  let timer = 0;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), uploadSilence);
  };
  return new Promise((resolve, reject) => {
    request.open("POST", address(`upload?${query}`));
    for (const [header, value] of Object.entries(fromPage)) request.setRequestHeader(header, value);
    request.upload.onprogress = (event) => {
      heard();
      progress(event.loaded / (event.total || 1));
    };
    request.onloadend = () => {
      clearTimeout(timer);
      if (request.status === 200) resolve(JSON.parse(request.responseText));
      else if (request.status) reject(refusalIn(request.status, request.responseText));
      else reject(new Error("the upload broke off with no answer; the list shows whether it was stored"));
    };
    heard();
    request.send(file);
  });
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

/** @typedef {{sites: Wire.SitesStatus, cut_off: Wire.CutOff[], nodes: Wire.NodeStatus[]}} Sections */
