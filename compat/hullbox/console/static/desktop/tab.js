// Shows a sandbox's screen. The user only watches until they take control, since an agent may be using the mouse.

import { leaveOnF6 } from "../terminal/shell.js";
import { Button } from "../ui/buttons.js";
import { Field } from "../ui/forms.js";
import { Card, Empty, Problem } from "../ui/layout.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../ui/view.js";
import { OWN_PORT, readOwnPassword, startOwnServer, STREAM_PORT } from "./server.js";
import { view } from "./viewer.js";

/** Shows the screen through the console's own server if that runs, or else through the stream's. Resolves as `view`. */
async function viewAny(element, sandbox, { password, ...options }) {
  const outcome = await view(element, sandbox, { port: OWN_PORT, ...options });
  if (outcome === "absent") return view(element, sandbox, { port: STREAM_PORT, password, ...options });
  if (outcome !== "locked") return outcome;
  return view(element, sandbox, {
    port: OWN_PORT,
    password: await readOwnPassword(sandbox, options.signal),
    ...options,
  });
}

function useIsVisible() {
  const [isVisible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setVisible(!document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return isVisible;
}

function PasswordForm({ wasWrong, connect }) {
  const form = useRef();
  useLayoutEffect(() => void (wasWrong && form.current.elements.password.focus()), []);
  function onSubmit(event) {
    event.preventDefault();
    connect(new FormData(event.target).get("password"));
  }
  return html`
    <p role="alert">${wasWrong ? "That password was refused." : "The desktop's stream has a password."}</p>
    <form class="filters" ref=${form} onSubmit=${onSubmit}>
      <${Field} label="VNC password" name="password" type="password" required />
      <button>Connect</button>
    </form>
  `;
}

function NotShown({ sandbox, state, password, connect }) {
  const show = (label) =>
    html`<${Button} kind="primary" run=${() => startOwnServer(sandbox).then(() => connect())}>${label}<//>`;
  if (sandbox.state !== "running") return html`<p>The screen returns when the sandbox runs.</p>`;
  if (state === "connecting") return html`<p>Connecting…</p>`;
  if (state === "locked") {
    return html`
      <${PasswordForm} wasWrong=${Boolean(password)} connect=${connect} />${show("Show the screen without it")}
    `;
  }
  const again = (label) => html`<button type="button" onClick=${() => connect(password)}>${label}</button>`;
  if (state === "ended")
    return html`<p role="alert">The connection to the screen has ended.</p>${again("Connect again")}`;
  return html`
    <p>No screen is being shared. If this is a desktop sandbox, the console can show its screen, to your team alone.</p>
    <div class="row">${show("Show the screen")}${again("Look again")}</div>
  `;
}

export function DesktopTab({ sandbox }) {
  const element = useRef();
  const [attempt, setAttempt] = useState({});
  const [{ state, client, error }, setConnection] = useState({ state: "connecting" });
  const [hasControl, setControl] = useState(false);
  // A connection wakes a sandbox and keeps it awake, so there is none for a hidden page, and none is retried unasked.
  const isWanted = useIsVisible() && sandbox.state === "running";

  useEffect(() => {
    setConnection({ state: "connecting" });
    if (!isWanted) return;
    const ending = new AbortController();
    const { signal } = ending;
    const update = (connection) => signal.aborted || setConnection(connection);
    const onConnect = (client) => update({ state: "shown", client });
    viewAny(element.current, sandbox, { password: attempt.password, signal, onConnect }).then(
      (state) => update({ state }),
      (error) => update({ state: "ended", error }),
    );
    return () => ending.abort();
  }, [attempt, isWanted]);

  useLayoutEffect(() => {
    if (client) client.viewOnly = !hasControl;
    if (hasControl) client?.focus();
  }, [client, hasControl]);

  function connect(password) {
    setConnection({ state: "connecting" });
    setAttempt({ password });
  }

  const tools = html`
    ${hasControl && html`<span class="quiet keyboard-hint">F6 leaves the screen</span>`}
    <button type="button" class="small" aria-pressed=${hasControl} onClick=${() => setControl(!hasControl)}>
      Take control
    </button>
  `;
  return html`
    <${Card} title="Desktop" tools=${client && tools}>
      <${Problem} error=${error} />
      ${!client && html`
        <${Empty}><${NotShown} sandbox=${sandbox} state=${state} password=${attempt.password} connect=${connect} /><//>
      `}
      <div class="guest-view desktop" hidden=${!client}>
        <div class="screen">
          <div
            ref=${element}
            role=${hasControl ? "application" : "img"}
            aria-label="The sandbox's screen"
            tabindex=${hasControl ? 0 : null}
            onFocus=${() => client?.focus()}
            onKeyDownCapture=${leaveOnF6}
          ></div>
        </div>
      </div>
    <//>
  `;
}
