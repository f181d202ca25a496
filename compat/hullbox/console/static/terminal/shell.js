// Shows one shell: its screen, the state of its connection, and the notice when its input has stopped.

import { path } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";
import { bytes } from "../ui/format.js";
import { html, useLayoutEffect, useRedraw, useRef } from "../ui/view.js";
import { TerminalConnection } from "./connection.js";
import { MAX_PENDING_BYTES } from "./input.js";

const SHOWN_BYTES = 300;
const STOPS = {
  held: "The terminal was disconnected while you typed.",
  unconfirmed:
    "The connection broke, and some of what you typed may not have arrived. Check the screen before you go on.",
  left: "You left this terminal before all that you had typed was confirmed. Check the screen before you go on.",
  overflow: `A paste of over ${bytes(MAX_PENDING_BYTES)} was not sent. Upload it in the Files tab instead.`,
};
// A phone's keyboard lacks these.
const KEYS = [
  { label: "Esc", text: "\x1b" },
  { label: "Tab", text: "\t" },
  { label: "Ctrl+C", text: "\x03" },
  { label: "Up", arrow: "A" },
  { label: "Down", arrow: "B" },
];

/** Moves the focus to a notice in the card, or else to the tab's link, when F6 is pressed. Tab belongs to the guest. */
export function leaveOnF6(event) {
  if (event.key !== "F6") return;
  event.preventDefault();
  event.stopPropagation();
  const notice = event.currentTarget.closest(".card").querySelector(".input-stopped");
  (notice ?? document.querySelector(".tabs [aria-current]")).focus();
}

/** Shows input as text, with Enter as ⏎ and other control characters as in ^C. */
function Typed({ title, input }) {
  if (input.length === 0) return null;
  const name = (control) => (control === "\r" ? "⏎" : `^${String.fromCharCode(control.charCodeAt(0) ^ 64)}`);
  const text = new TextDecoder().decode(input.subarray(0, SHOWN_BYTES)).replace(/[\0-\x1f\x7f]/g, name);
  return html`
    <p>${title}: <code>${text}</code>${input.length > SHOWN_BYTES && ` and more, ${bytes(input.length)} in all`}</p>
  `;
}

/** The focus stays in the terminal, so that the Enter which the user is about to type presses no button. */
function InputStopped({ input, resume }) {
  const isHeld = input.stop === "held";
  return html`
    <div class="banner input-stopped" tabindex="-1">
      <p role="alert"><strong>Input has stopped.</strong> ${STOPS[input.stop]}</p>
      <${Typed} title="Not confirmed" input=${input.unconfirmed} />
      <${Typed} title="Not sent" input=${input.unsent} />
      <div class="row">
        ${isHeld && html`<button type="button" onClick=${() => resume(true)}>Send it</button>`}
        <button type="button" onClick=${() => resume(false)}>${isHeld ? "Discard it" : "Resume typing"}</button>
      </div>
    </div>
  `;
}

function statusOf(connection, isRunning) {
  const { state, reason, isInputSlow, input } = connection ?? { state: "connecting" };
  if (state === "attached") return isInputSlow && !input.stop ? "Waiting for your input to arrive…" : "";
  if (state === "ended") return reason;
  if (state === "connecting") return "Connecting…";
  if (state === "resting") return "Disconnected while you are away. The shell runs on.";
  return `${isRunning ? (reason ?? "Reconnecting…") : "The sandbox is not running."} What you type is kept.`;
}

export function Shell({ sandbox, shell, makeScreen, onEnd }) {
  const redraw = useRedraw();
  const element = useRef();
  const parts = useRef({});
  const { screen, connection } = parts.current;
  const isRunning = sandbox.state === "running";
  const hasEnded = connection?.state === "ended";

  useLayoutEffect(() => {
    const route = routeOf(sandbox, path`/commands/${shell.id}/terminal`);
    const screen = makeScreen(element.current);
    const connection = new TerminalConnection(route, screen, { isNew: shell.isNew, onChange: redraw });
    parts.current = { screen, connection };
    screen.focus();
    return () => {
      connection.close();
      screen.dispose();
    };
  }, []);
  useLayoutEffect(() => parts.current.connection.setSandboxRunning(isRunning), [isRunning]);
  useLayoutEffect(() => void (hasEnded && onEnd()), [hasEnded]);

  function resume(keepsHeld) {
    connection.resumeInput({ keepsHeld });
    screen.focus();
  }

  function press(key) {
    screen.press(key);
    screen.focus();
  }

  return html`
    <div class="guest-view">
      ${connection?.input.stop && !hasEnded && html`<${InputStopped} input=${connection.input} resume=${resume} />`}
      <div class="screen">
        <p class="screen-status" role="status">${statusOf(connection, isRunning)}</p>
        <div ref=${element} onKeyDownCapture=${leaveOnF6}></div>
      </div>
      <div class="row phone-keys">
        ${KEYS.map((key) => html`
          <button type="button" class="small" onClick=${() => press(key)}>${key.label}</button>
        `)}
      </div>
    </div>
  `;
}
