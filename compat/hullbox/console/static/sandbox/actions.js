// Shows the buttons that change a sandbox, and their dialogs.

import { get, patch, post, remove } from "../api/requests.js";
import { Button } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { duration } from "../ui/format.js";
import { Checkbox, Field, secondsOf, Select, textOf } from "../ui/forms.js";
import { href } from "../ui/layout.js";
import { notify } from "../ui/notices.js";
import { html, useState } from "../ui/view.js";
import { nameOf, routeOf, SandboxLink, stop } from "./common.js";

export const pause = (sandbox) => stop(sandbox, "pause");
export const suspend = (sandbox) => stop(sandbox, "suspend");
export const wake = (sandbox) => post(routeOf(sandbox, "/wake"));

/** Copies a sandbox as it is now, or as it was at a checkpoint. */
export async function fork(sandbox, checkpoint) {
  const [copy] = (await post(routeOf(sandbox, "/fork"), { checkpoint })).sandboxes;
  notify(html`The copy <${SandboxLink} sandbox=${copy} /> is ready.`, { stays: true });
}

function TimeoutFields({ sandbox }) {
  const hasTimeout = sandbox.timeout_remaining_seconds != null;
  const [change, setChange] = useState(hasTimeout ? "extend" : "set");
  const choices = [
    ["set", "Set the time left"],
    ["none", "Remove the timeout"],
  ];
  if (hasTimeout) choices.unshift(["extend", "Add to the time left"]);
  return html`
    <p>${hasTimeout ? `It has ${duration(sandbox.timeout_remaining_seconds)} left.` : "It has no timeout."}</p>
    <${Select} label="Change" name="change" choices=${choices} onChange=${(event) => setChange(event.target.value)} />
    ${change !== "none" && html`
      <${Field} label="Duration" name="duration" value="1h" hint="Such as 90s, 30m, 2h or 7d." required autofocus />
    `}
  `;
}

export function changeTimeout(sandbox) {
  async function submit(values) {
    let seconds = secondsOf(values, "duration", "Duration");
    if (values.get("change") !== "none" && !seconds) throw new Error("Duration: it must be at least a second.");
    if (values.get("change") === "extend") {
      const left = (await get(routeOf(sandbox))).timeout_remaining_seconds;
      if (left == null) throw new Error("The sandbox's timeout has been removed meanwhile.");
      seconds += left;
    }
    await patch(routeOf(sandbox), { timeout_seconds: seconds });
  }
  return openDialog({
    title: "Change the timeout",
    body: html`<${TimeoutFields} sandbox=${sandbox} />`,
    verb: "Save",
    submit,
  });
}

export function rename(sandbox) {
  const hint = "Lower-case letters, digits, dots, dashes and underscores. Leave it empty for no name.";
  return openDialog({
    title: "Rename the sandbox",
    body: html`<${Field} label="Name" name="name" value=${sandbox.name} hint=${hint} />`,
    verb: "Save",
    submit: (values) => patch(routeOf(sandbox), { name: textOf(values, "name") }),
  });
}

function takeSnapshot(sandbox) {
  async function submit(values) {
    const body = { name: textOf(values, "name"), memory: values.has("memory") };
    const { template } = await post(routeOf(sandbox, "/snapshots"), body);
    const link = html`<a href=${href("snapshots", template.split(":")[0])}>${template}</a>`;
    notify(html`The snapshot ${link} is saved.`, { stays: true });
  }
  const body = html`
    <p>A snapshot is a template from which you can start other sandboxes.</p>
    <${Field} label="Name" name="name" hint="Optional. If the name exists, it leads to the new snapshot from now on." />
    <${Checkbox} label="Keep memory, so that its processes go on in each copy" name="memory" checked />
  `;
  return openDialog({ title: "Take a snapshot", body, verb: "Take snapshot", submit, slow: "Taking the snapshot…" });
}

function deleteSandbox(sandbox) {
  return confirm({
    title: "Delete this sandbox?",
    text: `${nameOf(sandbox)}, its files and its checkpoints will be gone for good. Its timeline stays.`,
    verb: "Delete",
    run: () => remove(routeOf(sandbox)),
  });
}

export function SandboxActions({ sandbox, may }) {
  const isRunning = sandbox.state === "running";
  return html`
    <${Button} run=${() => (isRunning ? pause : wake)(sandbox)}>${isRunning ? "Pause" : "Wake"}<//>
    ${sandbox.state !== "suspended" && html`<${Button} run=${() => suspend(sandbox)}>Suspend<//>`}
    ${isRunning && html`<${Button} run=${() => fork(sandbox)}>Fork<//>`}
    ${may.changeTeam && html`<${Button} run=${() => takeSnapshot(sandbox)}>Snapshot<//>`}
    <${Button} kind="danger" run=${() => deleteSandbox(sandbox)}>Delete<//>
  `;
}
