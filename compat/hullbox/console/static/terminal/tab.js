// Shows a sandbox's shells. They run in the sandbox until they are ended, whether or not a browser is attached.

import { useLive } from "../api/live.js";
import { get, path, post } from "../api/requests.js";
import { isStillRunning, routeOf } from "../sandbox/common.js";
import { Button } from "../ui/buttons.js";
import { confirm } from "../ui/dialogs.js";
import { Card, Empty, Problem } from "../ui/layout.js";
import { html, useEffect, useState } from "../ui/view.js";
import { loadScreen } from "./screen.js";
import { Shell } from "./shell.js";

// The console's shells are known among a sandbox's commands by this text.
const SHELL_COMMAND = "exec bash -l";
const SIGHUP = 1;

const storageKeyOf = (sandbox) => routeOf(sandbox, "/shell");

async function listShells(sandbox, signal) {
  const { commands } = await get(routeOf(sandbox, "/commands"), {}, signal);
  return commands.filter(({ command }) => command === SHELL_COMMAND);
}

async function startShell(sandbox) {
  const shell = await post(routeOf(sandbox, "/commands"), { command: SHELL_COMMAND, terminal: {} });
  sessionStorage.setItem(storageKeyOf(sandbox), shell.id);
  return { ...shell, isNew: true };
}

/** Returns the shell that this browser tab last showed, or else a new one. Any other may be in someone's use. */
async function findOrStartShell(sandbox) {
  const lastId = sessionStorage.getItem(storageKeyOf(sandbox));
  const shells = lastId ? await listShells(sandbox) : [];
  return shells.find(({ id }) => id === lastId) ?? startShell(sandbox);
}

function endShell(sandbox, shell) {
  return confirm({
    title: `End shell ${shell.pid}?`,
    text: "The programs that run in it are ended too.",
    verb: "End shell",
    run: () => post(routeOf(sandbox, path`/commands/${shell.id}/signal`), { signal: SIGHUP }),
  });
}

export function TerminalTab({ sandbox }) {
  const [shell, setShell] = useState(null);
  const [endedId, setEndedId] = useState(null);
  const [{ makeScreen, error }, setLoaded] = useState({});
  const isRunning = sandbox.state === "running";
  // Asking for the list counts as use of the sandbox, so it is not done at an interval.
  const list = useLive((signal) => (isRunning ? listShells(sandbox, signal) : []), [isRunning, shell?.id, endedId], {
    onlyIf: (signal) => isStillRunning(sandbox, signal),
  });

  async function open(findShell) {
    const [makeScreen, found] = await Promise.all([loadScreen(), findShell(sandbox)]);
    setLoaded({ makeScreen });
    setShell(found);
  }

  function choose(chosen) {
    sessionStorage.setItem(storageKeyOf(sandbox), chosen.id);
    return open(() => chosen);
  }

  useEffect(() => void open(findOrStartShell).catch((error) => setLoaded({ error })), []);

  const others = (list.data ?? []).filter(({ id }) => id !== shell?.id);
  const isAlive = shell !== null && shell.id !== endedId;
  const shells = [...others, ...(isAlive ? [shell] : [])]
    .filter(({ id }) => id !== endedId)
    .sort((a, b) => a.pid - b.pid);
  const choice = (each) => html`
    <button type="button" key=${each.id} class="small" aria-pressed=${each === shell} onClick=${() => choose(each)}>
      Shell ${each.pid}
    </button>
  `;
  const tools = html`
    <span class="quiet keyboard-hint">F6 leaves the terminal</span>
    <div class="row" role="group" aria-label="Shells">${shells.map(choice)}</div>
    ${isRunning && html`<${Button} kind="small" run=${() => open(startShell)}>New shell<//>`}
    ${isRunning && isAlive && html`
      <button type="button" class="small danger" onClick=${() => endShell(sandbox, shell)}>End shell</button>
    `}
  `;
  const onEnd = () => setEndedId(shell.id);
  return html`
    <${Card} title="Terminal" tools=${tools}>
      <${Problem} error=${error} />
      ${shell && html`
        <${Shell} key=${shell.id} sandbox=${sandbox} shell=${shell} makeScreen=${makeScreen} onEnd=${onEnd} />
      `}
      ${!shell && html`<${Empty}>${error ? "No shell could be opened." : "Opening a shell…"}<//>`}
    <//>
  `;
}
