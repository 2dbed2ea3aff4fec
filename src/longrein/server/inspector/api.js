// Requests to the server that served the page.
import { Signal } from "./signal.js";

const KEY = `longrein token ${location.pathname}`;

export const token = new Signal(localStorage.getItem(KEY));
token.listen(() => (token.value ? localStorage.setItem(KEY, token.value) : localStorage.removeItem(KEY)));

export const online = new Signal(true);
/** Whether the server has turned down the token, or the lack of one. */
export const refused = new Signal(false);

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
    /** Whether the same request may work later. */
    this.passing = status === 0 || status === 429 || status >= 500;
  }
}

const unreachable = () => new ApiError("The server cannot be reached.");

async function send(method, path, { query = {}, body, signal, headers = {} } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const used = token.value;
  if (used) headers.Authorization = `Bearer ${used.replace(/[^!-~]/g, " ")}`; // fetch throws on other characters
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
  let response;
  try {
    response = await fetch(`api/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`, options);
  } catch {
    if (!signal?.aborted) online.set(false);
    throw unreachable();
  }
  online.set(![502, 503, 504].includes(response.status));
  if (response.ok) return response;
  if (response.status === 401 && used === token.value) refused.set(true);
  const problem = await response.json().catch(() => null);
  throw new ApiError(problem?.error?.message ?? `The server answered ${response.status}.`, response.status);
}

export async function request(method, path, options) {
  const response = await send(method, path, options);
  return response.json().catch(() => Promise.reject(unreachable()));
}

export const get = (path, query) => request("GET", path, { query });
export const runnerPath = (name, rest) => `runners/${encodeURIComponent(name)}/${rest}`;

/** The id goes in the query, where every id survives every browser and proxy. */
export function threadApi(thread) {
  const at = (rest) => `threads/-${rest && "/"}${rest}`;
  return {
    thread,
    get: (rest, query, signal) => request("GET", at(rest), { query: { thread, ...query }, signal }),
    post: (rest, body) => request("POST", at(rest), { query: { thread }, body }),
    delete: () => request("DELETE", at(""), { query: { thread } }),
    events: async (query, signal) => messages(await send("GET", at("events"), { query: { thread, ...query }, signal })),
  };
}

/** Server-sent events as `{id, data}`. EventSource would do, if it could send a header. */
async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, id] = [""];
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id: ")) id = line.slice(4);
      if (line.startsWith("data: ")) yield { id, data: JSON.parse(line.slice(6)) };
    }
  }
}
