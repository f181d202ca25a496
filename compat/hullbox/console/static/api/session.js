// Signs in and out, and says what the key may do.
//
// The key is only ever in the storage of open tabs. A new tab asks the others for it, and signing out ends it in all.

import { sleep, Store } from "../ui/view.js";
import { get } from "./requests.js";

const RETRY_MS = 1000;
const otherTabs = new BroadcastChannel("session");

/**
 * `state` is "signed-out" with any `problem`, "connecting" with any `problem`, or "signed-in".
 * When signed in, it has the `key`, the `team`, the `server`, and the key's rights as `may`.
 */
export const session = new Store({ state: "signed-out" });

let latestAttempt = 0;

function rightsOf(key) {
  const isLimited = key.own_sandboxes || key.templates !== null;
  const isViewer = key.role === "viewer";
  return {
    useSandboxes: !isViewer,
    readTeam: !isLimited,
    changeTeam: !isViewer && !isLimited,
    administer: key.admin,
  };
}

/** Reads the key's team and rights anew, since an admin can change them at any time. */
export async function updateSession(signal) {
  const attempt = latestAttempt;
  let me;
  try {
    me = await get("/v1/me", {}, signal);
  } catch (error) {
    const hasLostTeam = [403, 404].includes(error.status) && sessionStorage.getItem("team");
    if (hasLostTeam) return actAs(null);
    throw error;
  }
  const server = session.value.server ?? (await get("/v1/server", {}, signal));
  if (attempt === latestAttempt) session.set({ state: "signed-in", ...me, server, may: rightsOf(me.key) });
}

/** Tries until the server accepts or refuses the key. A server that is away is no reason to forget it. */
async function connect() {
  const attempt = ++latestAttempt;
  session.set({ state: "connecting" });
  while (attempt === latestAttempt) {
    try {
      return await updateSession();
    } catch (error) {
      if (attempt === latestAttempt) session.set({ state: "connecting", problem: error.message });
      await sleep(RETRY_MS);
    }
  }
}

function forgetKey(problem) {
  latestAttempt += 1;
  sessionStorage.clear();
  session.set({ state: "signed-out", problem });
}

export function signIn(typed) {
  // A header cannot hold other characters, and no key has any.
  sessionStorage.setItem("key", typed.replace(/[^!-~]/g, "") || "-");
  return connect();
}

export function signOut() {
  otherTabs.postMessage({ type: "signed-out", key: sessionStorage.getItem("key") });
  forgetKey();
}

/** Has an admin act as the team with this name, or as their own if it is null. */
export function actAs(team) {
  if (team) sessionStorage.setItem("team", team);
  else sessionStorage.removeItem("team");
  return connect();
}

function hear({ data: message }) {
  const key = sessionStorage.getItem("key");
  if (message.type === "wanted" && session.value.state === "signed-in") {
    otherTabs.postMessage({ type: "offered", key, team: sessionStorage.getItem("team") });
  } else if (message.type === "offered" && latestAttempt === 0) {
    sessionStorage.setItem("key", message.key);
    actAs(message.team);
  } else if (message.type === "signed-out" && message.key === key) {
    forgetKey();
  }
}

export function startSession() {
  addEventListener("key-refused", (event) => forgetKey(event.detail));
  otherTabs.addEventListener("message", hear);
  if (sessionStorage.getItem("key")) connect();
  else otherTabs.postMessage({ type: "wanted" });
}

/** Returns what the key may do: `useSandboxes`, `readTeam`, `changeTeam` and `administer`. */
export const useRights = () => session.use().may ?? {};
