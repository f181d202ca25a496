// The native API. The key is kept for this tab only.

const RETRY_MS = 1000;
// Asking a guest for its metrics counts as use, so a console that nobody attends must let sandboxes go idle.
const UNATTENDED_MS = 10 * 60 * 1000;

export const session = {
  get key() { return sessionStorage.getItem("key"); },
  get team() { return sessionStorage.getItem("team"); },
};

export async function request(method, path, { query = {}, json, headers = {}, ...options } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const own = { "X-API-Key": session.key, ...(session.team && { "Hullbox-Team": session.team }), ...headers };
  const body = json && JSON.stringify(json);
  const reply = await fetch(`/v1/${path}?${new URLSearchParams(given)}`, { method, headers: own, body, ...options })
    .catch((error) => { throw error.name === "AbortError" ? error : new Error("The server does not answer."); });
  if (reply.ok) return reply;
  const message = await reply.json().then((error) => error.message, () => `The server answered ${reply.status}.`);
  if (reply.status === 401) dispatchEvent(new CustomEvent("signed-out", { detail: message }));
  throw Object.assign(new Error(message), { status: reply.status });
}

export async function call(method, path, options) {
  const reply = await request(method, path, options);
  return reply.status === 204 ? null : reply.json();
}

export const get = (path, query, signal) => call("GET", path, { query, signal });

/** Follows server-sent events through lost connections. EventSource cannot send a key. */
export async function* events(path, query, signal) {
  let lastId = "";
  while (!signal.aborted) {
    try {
      const reply = await request("GET", path, { query, signal, headers: lastId ? { "Last-Event-ID": lastId } : {} });
      const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
      yield { name: "open" };
      for (let pending = "", part; !(part = await reader.read()).done; ) {
        const messages = (pending + part.value).split("\n\n");
        pending = messages.pop();
        for (const message of messages) {
          const fields = Object.fromEntries(message.split("\n").map((line) => line.split(/: (.*)/s, 2)));
          lastId = fields.id ?? lastId;
          if (fields.event) yield { name: fields.event, data: JSON.parse(fields.data) };
        }
      }
    } catch (error) {
      if (error.status < 500 && error.status !== 409) throw error; // 409 is a sandbox at rest, which may wake.
    }
    await sleep(RETRY_MS);
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let attendedAt = Date.now();
for (const name of ["pointermove", "keydown", "focus"]) addEventListener(name, () => { attendedAt = Date.now(); }, true);

/**
 * Runs `load` now, on each lifecycle event, and every so often while someone looks. Runs never overlap.
 * Returns a function that runs it again.
 */
export function live(view, load, everyMs) {
  let running = null;
  let isStale = false;
  async function run() {
    do {
      isStale = false;
      await load().then(() => view.complain(null), view.complain);
      if (isStale) await sleep(250);
    } while (isStale && !view.signal.aborted);
    running = null;
  }
  function refresh() {
    isStale = true;
    return (running ??= run());
  }
  const timer = setInterval(() => !document.hidden && Date.now() - attendedAt < UNATTENDED_MS && refresh(), everyMs);
  view.signal.addEventListener("abort", () => clearInterval(timer));
  addEventListener("lifecycle", refresh, { signal: view.signal });
  refresh();
  return refresh;
}

/** A browser has six connections to a host for all its tabs, so a hidden tab gives its stream up. */
export function announceLifecycle(signal) {
  let shown = new AbortController();
  async function follow() {
    shown.abort();
    shown = new AbortController();
    if (document.hidden) return;
    for await (const _ of events("events", {}, AbortSignal.any([signal, shown.signal]))) dispatchEvent(new Event("lifecycle"));
  }
  const start = () => follow().catch(() => {}); // A refusal has signed us out, or a view shows it.
  document.addEventListener("visibilitychange", start, { signal });
  start();
}
