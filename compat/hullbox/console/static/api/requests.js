// Sends requests to the server with the session's key. The key stays in the browser tab's own storage.

import { Store } from "../ui/view.js";

const READ_TIMEOUT_MS = 30_000;
const SUBPROTOCOL = "hullbox.tunnel.v1";

/** This is false from a request that got no answer until the next one that does. */
export const isConnected = new Store(true);

/** Describes a request that failed. `status` is undefined if the server did not answer. */
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isUnanswered() {
    return this.status === undefined;
  }
}

export function sessionHeaders() {
  const team = sessionStorage.getItem("team");
  return { "X-API-Key": sessionStorage.getItem("key"), ...(team && { "Hullbox-Team": team }) };
}

/** Encodes the values in a path, as in path`/v1/sandboxes/${id}`. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Adds a query to a path. An array repeats its parameter, and null and empty values are left out. */
export function withQuery(route, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const given = pairs.filter(([, value]) => value != null && value !== "");
  return given.length ? `${route}?${new URLSearchParams(given)}` : route;
}

/** Makes the error for a reply that is not a success. */
export function errorOf(status, body) {
  try {
    return new RequestError(JSON.parse(body).message ?? `The server answered ${status}.`, status);
  } catch {
    return new RequestError(`The server answered ${status}.`, status);
  }
}

/** Returns the reply of a request that succeeded, and throws a RequestError for any other. */
export async function request(method, route, { query, json, headers = sessionHeaders(), signal } = {}) {
  const options = { method, headers, signal, cache: "no-store" };
  if (json !== undefined) {
    options.body = JSON.stringify(json);
    options.headers = { ...headers, "Content-Type": "application/json" };
  }
  let reply;
  try {
    reply = await fetch(withQuery(route, query), options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    if (error.name === "TimeoutError") throw new RequestError("The server took too long to answer.", 408);
    isConnected.set(false);
    throw new RequestError("The server does not answer.");
  }
  if (!isConnected.value) isConnected.set(true);
  if (reply.ok) return reply;
  const error = errorOf(reply.status, await reply.text());
  const isAboutThisKey = reply.status === 401 && headers["X-API-Key"] === sessionStorage.getItem("key");
  if (isAboutThisKey) dispatchEvent(new CustomEvent("key-refused", { detail: error.message }));
  throw error;
}

/** Sends a request, and returns the JSON of its reply, or null for an empty reply. */
export async function call(method, route, options) {
  const text = await (await request(method, route, options)).text();
  return text ? JSON.parse(text) : null;
}

export function get(route, query, signal) {
  const limits = [AbortSignal.timeout(READ_TIMEOUT_MS), signal].filter(Boolean);
  return call("GET", route, { query, signal: AbortSignal.any(limits) });
}

export const post = (route, json = {}) => call("POST", route, { json });
export const put = (route, json) => call("PUT", route, { json });
export const patch = (route, json) => call("PATCH", route, { json });
export const remove = (route, query) => call("DELETE", route, { query });

/** Opens a WebSocket. A browser cannot set its headers, so the key and the team go as subprotocols. */
export function openSocket(route, query) {
  const url = new URL(withQuery(route, query), location.href.replace(/^http/, "ws"));
  const team = sessionStorage.getItem("team");
  const protocols = [SUBPROTOCOL, `hullbox.key.${sessionStorage.getItem("key")}`];
  return new WebSocket(url, team ? [...protocols, `hullbox.team.${team}`] : protocols);
}

/** Reads a reply as text, up to a number of bytes. `isCut` says that there was more. */
export async function readText(reply, maxBytes) {
  const reader = reply.body.getReader();
  const decoder = new TextDecoder();
  let text = "";
  let count = 0;
  while (count <= maxBytes) {
    const { done, value } = await reader.read();
    if (done) return { text: text + decoder.decode(), isCut: false };
    text += decoder.decode(value.subarray(0, maxBytes - count), { stream: true });
    count += value.length;
  }
  reader.cancel();
  return { text, isCut: true };
}

/** Has the browser save a reply as a file. Its type is replaced, so that it can never open as a page of this origin. */
export async function saveAs(reply, name) {
  const url = URL.createObjectURL(new Blob([await reply.blob()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
