// Defines the parts from which pages are put together.

import { html, useEffect } from "./view.js";

/** Makes the address of a page, as in href("sandboxes", id). */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** Shows a page's heading and its buttons, and names the browser's tab. `parent` is the list that it belongs to. */
export function Heading({ title, beside, about, parent, children }) {
  useEffect(() => void (document.title = `${title} · Hullbox`), [title]);
  return html`
    <header class="heading">
      <div class="grow">
        ${parent && html`
          <a class="parent" href=${href(parent.toLowerCase())} aria-label="Back to ${parent}">${parent}</a>
        `}
        <div class="row"><h1 tabindex="-1">${title}</h1>${beside}</div>
      </div>
      <div class="row buttons">${children}</div>
      ${about && html`<div class="quiet about">${about}</div>`}
    </header>
  `;
}

export function Card({ title, tools, children }) {
  return html`
    <section class="card" aria-label=${title}>
      <header><h2 class="grow">${title}</h2>${tools}</header>
      ${children}
    </section>
  `;
}

export const Empty = ({ children }) => html`<div class="empty">${children}</div>`;

/** Shows the error of `useLive`. The page's own banner already says when the server does not answer. */
export function Problem({ error }) {
  return error && !error.isUnanswered ? html`<p class="banner failure" role="alert">${error.message}</p>` : null;
}

/**
 * Renders `children(data)` once a result of `useLive` has data. A later error comes after it, so that nothing moves.
 */
export function Loaded({ live, children }) {
  const isWaiting = live.data === undefined && (!live.error || live.error.isUnanswered);
  return html`
    ${live.data !== undefined && children(live.data)} ${isWaiting && html`<${Empty}>Loading…<//>`}
    <${Problem} error=${live.error} />
  `;
}

const TONES = {
  good: ["running", "ready", "allow", "allowed", "active", "succeeded", "success", "added", "enabled"],
  warn: ["paused", "building", "waiting", "warn", "draining", "starting", "refused", "interrupted", "changed"],
  bad: ["failed", "deny", "denied", "error", "deleted", "revoked", "unavailable", "removed"],
  second: ["inject", "snapshot", "suspended", "admin"],
};

export function Badge({ word, tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) }) {
  return html`<span class="badge ${tone ?? ""}">${word}</span>`;
}

export function Chips({ texts, most = Infinity }) {
  const rest = texts.slice(most);
  return html`
    <span class="chips">
      ${texts.slice(0, most).map((text) => html`<span class="chip" title=${text}>${text}</span>`)}
      ${rest.length > 0 && html`<span class="quiet" title=${rest.join("\n")}>+${rest.length}</span>`}
    </span>
  `;
}

/** Lists pairs of a name and a value. Entries that are not pairs, such as false, are left out. */
export function Facts({ pairs }) {
  const rows = pairs
    .filter(Array.isArray)
    .map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`);
  return html`<dl class="facts">${rows}</dl>`;
}

/** Shows how much of a limit is used. Without a limit, it shows only the amount. */
export function Meter({ used, limit, words = String }) {
  if (limit == null) return html`<span class="amount">${words(used)}</span>`;
  const share = limit ? Math.min(used / limit, 1) : 1;
  return html`
    <span><span class="amount">${words(used)}</span> <span class="quiet">of ${words(limit)}</span></span>
    <span class="meter"><span style=${{ width: `${100 * share}%` }}></span></span>
  `;
}

export function Figure({ title, children }) {
  return html`<div class="card figure"><span class="quiet">${title}</span>${children}</div>`;
}

/** Shows text that can be long, in a box that the keyboard can scroll. */
export function Output({ label, boxRef, children }) {
  return html`<pre tabindex="0" role="group" aria-label=${label} ref=${boxRef}>${children}</pre>`;
}
