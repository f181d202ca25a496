// Acts on several sandboxes at once.

import { remove } from "../api/requests.js";
import { pause, suspend, wake } from "../sandbox/actions.js";
import { nameOf, routeOf } from "../sandbox/common.js";
import { Button } from "../ui/buttons.js";
import { openDialog } from "../ui/dialogs.js";
import { counted } from "../ui/format.js";
import { notify } from "../ui/notices.js";
import { html } from "../ui/view.js";

const AT_ONCE = 3;

const sandboxesIn = (list) => counted(list.length, "sandbox", "sandboxes");

/** Runs `change` for each sandbox, whatever happens to the others, and then reports the results. */
async function changeEach(sandboxes, change, pastTense) {
  const waiting = [...sandboxes];
  const changed = [];
  const failures = [];
  async function work() {
    while (waiting.length) {
      const sandbox = waiting.shift();
      await change(sandbox).then(
        () => changed.push(sandbox),
        (error) => failures.push(`${nameOf(sandbox)}: ${error.message}`),
      );
    }
  }
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  const summary = `${pastTense} ${sandboxesIn(changed)}.`;
  if (failures.length) notify([`${summary} ${failures.length} failed:`, ...failures].join("\n"), { isFailure: true });
  else notify(summary);
}

function deleteEach(sandboxes) {
  const body = html`
    <p>These, their files and their checkpoints will be gone for good:</p>
    <ul class="mono">${sandboxes.map((sandbox) => html`<li>${nameOf(sandbox)}</li>`)}</ul>
  `;
  const submit = () => changeEach(sandboxes, (sandbox) => remove(routeOf(sandbox)), "Deleted");
  const title = `Delete ${sandboxesIn(sandboxes)}?`;
  return openDialog({ title, body, verb: "Delete", kind: "danger", submit, slow: "Deleting…" });
}

export function SelectionActions({ sandboxes }) {
  function button(verb, pastTense, change, states) {
    const fitting = sandboxes.filter((sandbox) => states.includes(sandbox.state));
    return html`<${Button} run=${() => changeEach(fitting, change, pastTense)}>${verb}<//>`;
  }
  return html`
    <div class="selection row" role="group" aria-label="Selected sandboxes">
      <strong>${sandboxes.length} selected</strong>
      ${button("Pause", "Paused", pause, ["running"])}
      ${button("Suspend", "Suspended", suspend, ["running", "paused"])}
      ${button("Wake", "Woke", wake, ["paused", "suspended"])}
      <${Button} kind="danger" run=${() => deleteEach(sandboxes)}>Delete<//>
    </div>
  `;
}
