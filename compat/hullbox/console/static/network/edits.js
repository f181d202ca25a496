// Changes a sandbox's network policy. Each change says what it did, and can be undone.

import { get, put } from "../api/requests.js";
import { nameOf, routeOf } from "../sandbox/common.js";
import { notify } from "../ui/notices.js";

const MOST_TRIES = 3;

const without = (entries, unwanted) => entries.filter((entry) => !unwanted.includes(entry));
const union = (entries, more) => [...new Set([...entries, ...more])];

/** Applies `change` to the policy as it is now. The version keeps it from overwriting someone else's change. */
async function edit(sandbox, change) {
  const route = routeOf(sandbox, "/network");
  for (let tries = 1; ; tries++) {
    const before = await get(route);
    try {
      return { before, after: await put(route, { ...before, ...change(before) }) };
    } catch (error) {
      if (error.status !== 409 || tries === MOST_TRIES) throw error;
    }
  }
}

/** Takes back only the difference between two policies, and so keeps what has been changed since. */
function reverted(policy, before, after) {
  function list(name) {
    const added = without(after[name], before[name]);
    const removed = without(before[name], after[name]);
    return union(without(policy[name], added), removed);
  }
  return {
    allow: list("allow"),
    deny: list("deny"),
    default: before.default === after.default ? policy.default : before.default,
  };
}

async function editWithUndo(sandbox, change, message) {
  const { before, after } = await edit(sandbox, change);
  async function undo() {
    await edit(sandbox, (policy) => reverted(policy, before, after));
    notify(`Undone: ${message}`);
  }
  // The notice stays while other sandboxes' pages are shown.
  notify(`${nameOf(sandbox)}: ${message}`, { action: { label: "Undo", run: undo } });
}

export function allow(sandbox, entries) {
  const change = (policy) => ({ allow: union(policy.allow, entries), deny: without(policy.deny, entries) });
  return editWithUndo(sandbox, change, `Allowed ${entries.join(", ")}.`);
}

export function deny(sandbox, entries) {
  const change = (policy) => ({ allow: without(policy.allow, entries), deny: union(policy.deny, entries) });
  return editWithUndo(sandbox, change, `Denied ${entries.join(", ")}.`);
}

/** Removes an entry from the list "allow" or "deny". */
export function removeEntry(sandbox, list, entry) {
  const message = `Removed ${entry} from the ${list === "allow" ? "allowlist" : "deny list"}.`;
  return editWithUndo(sandbox, (policy) => ({ [list]: without(policy[list], [entry]) }), message);
}

export function setDefault(sandbox, action) {
  return editWithUndo(
    sandbox,
    () => ({ default: action }),
    `Everything else is ${action === "allow" ? "allowed" : "denied"}.`,
  );
}

export function allowOnly(sandbox, entries) {
  const change = (policy) => ({ default: "deny", allow: entries, deny: without(policy.deny, entries) });
  return editWithUndo(sandbox, change, entries.length ? `Allowed only ${entries.join(", ")}.` : "Nothing is allowed.");
}
