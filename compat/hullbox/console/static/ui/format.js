// Puts numbers and times into words.

import { html, Store } from "./view.js";

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

const now = new Store(Date.now());
setInterval(() => document.hidden || now.set(Date.now()), 1000);

/** Returns the time, and renders the calling component again every second. */
export function useNow() {
  now.use();
  return Date.now();
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const capitalised = (word) => word.charAt(0).toUpperCase() + word.slice(1);

export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const scaled = count / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

export const mib = (count) => bytes(count * 2 ** 20);
export const size = (thing) => `${counted(thing.vcpus, "vCPU")}, ${mib(thing.memory_mib)}`;

/** Gives a duration in its largest units, as in "2 h 5 min". */
export function duration(seconds, unitCount = 2) {
  let rest = Math.max(Math.round(seconds), 0);
  if (!rest) return "0 s";
  const first = UNITS.findIndex(([length]) => rest >= length);
  const parts = [];
  for (const [length, unit] of UNITS.slice(first, first + unitCount)) {
    if (rest >= length) parts.push(`${Math.floor(rest / length)} ${unit}`);
    rest %= length;
  }
  return parts.join(" ");
}

export function milliseconds(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : duration(ms / 1000);
}

export const exactTime = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** Shows how long ago a time was, or how far ahead it is. The exact time appears on hover. */
export function Ago({ at }) {
  const ahead = (new Date(at) - useNow()) / 1000;
  let words = ahead > 0 ? `in ${duration(ahead, 1)}` : `${duration(-ahead, 1)} ago`;
  if (ahead > -60 && ahead < 5) words = "just now";
  return html`<time datetime=${at} title=${exactTime(at)}>${words}</time>`;
}

/** Shows a time of day, with its date unless that is today's. The exact time appears on hover. */
export function Clock({ at }) {
  const moment = new Date(at);
  const isToday = moment.toDateString() === new Date().toDateString();
  const date = isToday ? "" : `${moment.toLocaleDateString(undefined, { month: "short", day: "numeric" })} `;
  const words = date + moment.toLocaleTimeString(undefined, { hourCycle: "h23" });
  return html`<time class="quiet clock" datetime=${at} title=${exactTime(at)}>${words}</time>`;
}
