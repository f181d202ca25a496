// Defines the buttons that do something on the server, and those that copy text.

import { act, isRepeatedClick } from "./actions.js";
import { Icon } from "./icons.js";
import { report } from "./notices.js";
import { html, useRef, useState } from "./view.js";

/**
 * Runs `run`, reports its failure, and refreshes the page. Clicks are ignored meanwhile.
 * It is not disabled for that time, since it would lose the keyboard's focus. `label` is its name for screen readers.
 */
export function Button({ run, kind, label, children }) {
  const [isBusy, setBusy] = useState(false);
  const isRunning = useRef(false);
  async function onClick(event) {
    if (isRunning.current || isRepeatedClick(event)) return;
    isRunning.current = true;
    setBusy(true);
    await act(run).catch(report);
    isRunning.current = false;
    setBusy(false);
  }
  return html`
    <button type="button" class=${kind} aria-label=${label} aria-disabled=${isBusy} onClick=${onClick}>
      ${children}
    </button>
  `;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that is served over plain HTTP from another machine has only this older way.
  function setText(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", setText);
  const hasCopied = document.execCommand("copy");
  document.removeEventListener("copy", setText);
  if (!hasCopied) throw new Error("The browser does not let this page copy.");
}

/** Copies `text`. `what` names that for screen readers, as in "the id". */
export function CopyButton({ text, what = text }) {
  const [isCopied, setCopied] = useState(false);
  function showCopied() {
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  const label = isCopied ? "Copied" : `Copy ${what}`;
  const onClick = () => copy(text).then(showCopied, report);
  return html`
    <button type="button" class="icon-button" aria-label=${label} title=${label} onClick=${onClick}>
      <${Icon} name=${isCopied ? "done" : "copy"} />
    </button>
  `;
}

/** Shows an id or a URL beside a button that copies it. */
export function Copyable({ text, what }) {
  return html`<span class="copyable"><code>${text}</code><${CopyButton} text=${text} what=${what} /></span>`;
}
