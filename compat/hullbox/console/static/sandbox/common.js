// Holds what the pages about sandboxes share.

import { get, path, post } from "../api/requests.js";
import { bytes, duration, exactTime, useNow } from "../ui/format.js";
import { href } from "../ui/layout.js";
import { html, useMemo } from "../ui/view.js";

/** Returns a sandbox's path in the API, followed by `rest`. */
export const routeOf = (sandbox, rest = "") => path`/v1/sandboxes/${sandbox.id}` + rest;

const stoppingIds = new Set();

/** Pauses or suspends a sandbox. The server calls it running until that has finished. */
export function stop(sandbox, verb) {
  stoppingIds.add(sandbox.id);
  return post(routeOf(sandbox, `/${verb}`)).finally(() => stoppingIds.delete(sandbox.id));
}

/** Asks whether a sandbox runs. The page may not know yet that it has stopped, and reading its guest would wake it. */
export async function isStillRunning(sandbox, signal) {
  if (stoppingIds.has(sandbox.id)) return false;
  const { state } = await get(routeOf(sandbox), {}, signal);
  return state === "running" && !stoppingIds.has(sandbox.id);
}

export const nameOf = (sandbox) => sandbox.name ?? sandbox.id;

export const SandboxLink = ({ sandbox }) => html`<a href=${href("sandboxes", sandbox.id)}>${nameOf(sandbox)}</a>`;

/** Describes the two charts of a sandbox's metrics, given its samples. */
export function chartsOf(samples) {
  return {
    cpu: {
      title: "CPU",
      samples,
      measure: (each) => each.cpu_percent,
      words: (value) => `${Math.round(value)}%`,
      top: 100,
    },
    memory: {
      title: "Memory",
      samples,
      measure: (each) => each.memory_used_bytes,
      words: bytes,
      top: samples.at(-1)?.memory_total_bytes,
      tone: "second",
    },
  };
}

/** Shows how much of its timeout a sandbox has left. It counts down from the server's figure, not by this clock. */
export function TimeLeft({ sandbox, isBrief }) {
  const now = useNow();
  const receivedAt = useMemo(() => now, [sandbox]);
  const seconds = sandbox.timeout_remaining_seconds;
  if (seconds == null) return html`<span class="quiet">No timeout</span>`;
  const words = (left) => `${duration(left, isBrief ? 1 : 2)} left`;
  if (!sandbox.timeout_at) {
    return html`
      <span title="Its timeout is stopped until it wakes">${words(seconds)}${!isBrief && " once woken"}</span>
    `;
  }
  const left = seconds - (now - receivedAt) / 1000;
  return html`<time datetime=${sandbox.timeout_at} title=${exactTime(sandbox.timeout_at)}>${words(left)}</time>`;
}

const CAUSES = {
  request: "on request",
  timeout: "because its timeout passed",
  idle: "because it was idle",
  drain: "because the server was drained",
  crash: "because its VM ended unexpectedly",
  refused: "and its saved state could not be restored",
};

/** Says why a sandbox is not running, as in "paused on request". */
export const whyStopped = (sandbox) => `${sandbox.state} ${CAUSES[sandbox.cause] ?? ""}`.trim();

export const ON_TIMEOUT = [
  ["delete", "Delete it"],
  ["suspend", "Suspend it"],
  ["suspend_disk", "Suspend it, keeping only its disk"],
];
