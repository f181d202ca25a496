// Fetches the metrics of the sandboxes in a list, apart from the list itself.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";
import { useRedraw, useRef } from "../ui/view.js";

const EVERY_MS = 10_000;
// A guest that hangs holds one request, and the browser has only six connections.
const AT_ONCE = 2;

/** Returns the samples of the running sandboxes among these, by id. */
export function useSamples(sandboxes) {
  const running = sandboxes.filter((sandbox) => sandbox.state === "running").map((sandbox) => sandbox.id);
  const known = useRef(new Map()).current;
  const redraw = useRedraw();

  async function load(signal) {
    for (const id of known.keys()) if (!running.includes(id)) known.delete(id);
    const waiting = running.filter((id) => Date.now() - (known.get(id)?.at ?? 0) > EVERY_MS / 2);
    async function work() {
      while (waiting.length && !signal.aborted) {
        const id = waiting.shift();
        const metrics = await get(routeOf({ id }, "/metrics"), { seconds: 300 }, signal).catch(() => null);
        if (metrics) known.set(id, { at: Date.now(), samples: metrics.samples });
        redraw();
      }
    }
    await Promise.all(Array.from({ length: AT_ONCE }, work));
  }

  useLive(load, running.toSorted(), { everyMs: EVERY_MS });
  return (sandbox) => (sandbox.state === "running" && known.get(sandbox.id)?.samples) || [];
}
