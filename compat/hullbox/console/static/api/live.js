// Keeps the data on a page up to date: after each action and lifecycle event, and every few seconds.

import { onActionDone } from "../ui/actions.js";
import { sleep, useEffect, useLayoutEffect, useState } from "../ui/view.js";
import { openSocket } from "./requests.js";

// Asking a guest for its metrics counts as use, so a console that nobody attends must let sandboxes go idle.
const UNATTENDED_MS = 10 * 60 * 1000;
const EVENT_SPACING_MS = 500;
const RECONNECT_MS = 2000;
// The server sends a ping every 5 s.
const SILENCE_MS = 20_000;

const loaders = new Set();
let attendedAt = Date.now();

const isAttended = () => !document.hidden && Date.now() - attendedAt < UNATTENDED_MS;
const refreshAll = () => Promise.all([...loaders].map((loader) => loader.refresh()));

/** Makes up for the updates that were left out while nobody attended. */
function catchUp() {
  for (const loader of loaders) if (loader.everyMs || loader.followsEvents) loader.refresh();
}

/** Runs a function on demand, and never twice at once. A demand during a run is met by one more run. */
class Loader {
  #running = null;
  #isStale = false;

  constructor(run, everyMs, followsEvents) {
    this.run = run;
    this.everyMs = everyMs;
    this.followsEvents = followsEvents;
  }

  refresh() {
    this.#isStale = true;
    this.#running ??= this.#runWhileStale();
    return this.#running;
  }

  async #runWhileStale() {
    while (this.#isStale && loaders.has(this)) {
      this.#isStale = false;
      await this.run();
    }
    this.#running = null;
  }
}

/**
 * Returns the latest `data` of `load(signal)`, and the `error` of the latest try if that failed.
 *
 * When `inputs` change, the old data stays until the new has arrived, and `isCurrent` is false meanwhile.
 * Without `everyMs` it loads only at first and after the user's actions. A load is left out if `onlyIf(signal)`
 * resolves to false.
 */
export function useLive(load, inputs, { everyMs, followsEvents = false, onlyIf } = {}) {
  const identity = JSON.stringify(inputs);
  const [result, setResult] = useState({});
  useLayoutEffect(() => {
    const ending = new AbortController();
    async function run() {
      try {
        if (onlyIf && !(await onlyIf(ending.signal))) return;
        const data = await load(ending.signal);
        if (!ending.signal.aborted) setResult({ data, identity });
      } catch (error) {
        if (!ending.signal.aborted) setResult((earlier) => ({ ...earlier, error }));
      }
    }
    const loader = new Loader(run, everyMs, followsEvents);
    const timer = everyMs && setInterval(() => isAttended() && loader.refresh(), everyMs);
    loaders.add(loader);
    loader.refresh();
    return () => {
      ending.abort();
      clearInterval(timer);
      loaders.delete(loader);
    };
  }, [identity]);
  return { ...result, isCurrent: result.identity === identity };
}

/** Follows the team's lifecycle events for as long as the calling component is shown. */
export function useLifecycleEvents() {
  useEffect(() => {
    let socket, timer;
    let isDue = false;

    async function refreshSoon() {
      if (isDue) return;
      isDue = true;
      await sleep(EVENT_SPACING_MS);
      isDue = false;
      if (!isAttended()) return;
      for (const loader of loaders) if (loader.followsEvents) loader.refresh();
    }

    function reconnectAfter(ms) {
      clearTimeout(timer);
      timer = setTimeout(connect, ms);
    }

    function disconnect() {
      clearTimeout(timer);
      if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
    }

    function connect() {
      disconnect();
      socket = openSocket("/v1/events");
      socket.onclose = () => reconnectAfter(RECONNECT_MS);
      socket.onmessage = (message) => {
        reconnectAfter(SILENCE_MS);
        if (JSON.parse(message.data).event !== "ping") refreshSoon();
      };
      reconnectAfter(SILENCE_MS);
    }

    connect();
    return disconnect;
  }, []);
}

function noteAttention() {
  const wasAway = Date.now() - attendedAt >= UNATTENDED_MS;
  attendedAt = Date.now();
  if (wasAway) catchUp();
}

for (const name of ["pointermove", "pointerdown", "keydown"]) addEventListener(name, noteAttention, true);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  attendedAt = Date.now();
  catchUp();
});
onActionDone(refreshAll);
