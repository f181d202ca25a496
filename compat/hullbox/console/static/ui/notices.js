// Shows short messages in a corner of the page, such as the result of an action.

import { act, isRepeatedClick } from "./actions.js";
import { Icon } from "./icons.js";
import { html, Store, useEffect, useState } from "./view.js";

const SHOWN_MS = 10_000;
const MOST_NOTICES = 4;

const notices = new Store([]);
let lastId = 0;

export const clearNotices = () => notices.set([]);

/**
 * Shows a notice, and returns a function that removes it.
 *
 * `action` is a button as { label, run }. A notice stays until it is dismissed if it has one, is a failure or `stays`.
 */
export function notify(content, { action, isFailure = false, stays = isFailure || Boolean(action) } = {}) {
  const id = ++lastId;
  const dismiss = () => notices.set(notices.value.filter((notice) => notice.id !== id));
  notices.set([...notices.value, { id, content, action, isFailure, stays, dismiss }].slice(-MOST_NOTICES));
  return dismiss;
}

export function report(error) {
  if (error.name !== "AbortError") notify(error.message, { isFailure: true });
}

function Notice({ content, action, isFailure, stays, dismiss }) {
  const [isInUse, setInUse] = useState(false);
  useEffect(() => {
    const timer = !stays && !isInUse && setTimeout(dismiss, SHOWN_MS);
    return () => clearTimeout(timer);
  }, [isInUse]);

  function runAction(event) {
    if (isRepeatedClick(event)) return;
    dismiss();
    act(action.run).catch(report);
  }

  return html`
    <div
      class=${isFailure ? "notice failure" : "notice"}
      onPointerEnter=${() => setInUse(true)}
      onPointerLeave=${() => setInUse(false)}
      onFocusIn=${() => setInUse(true)}
    >
      <div class="grow">${content}</div>
      ${action && html`<button type="button" class="small" onClick=${runAction}>${action.label}</button>`}
      <button type="button" class="icon-button" aria-label="Dismiss" onClick=${dismiss}>
        <${Icon} name="close" />
      </button>
    </div>
  `;
}

export function Notices() {
  const shown = notices.use().map((notice) => html`<${Notice} key=${notice.id} ...${notice} />`);
  return html`<div class="notices" role="status" aria-label="Notices" aria-atomic="false">${shown}</div>`;
}
