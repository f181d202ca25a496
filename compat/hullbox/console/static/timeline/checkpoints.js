// Lists a sandbox's checkpoints, and takes, compares, rolls back to and deletes them.

import { get, patch, path, post, remove } from "../api/requests.js";
import { fork } from "../sandbox/actions.js";
import { routeOf } from "../sandbox/common.js";
import { Button } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { Ago, exactTime } from "../ui/format.js";
import { Checkbox, Field, textOf } from "../ui/forms.js";
import { Card, Empty, href, Loaded } from "../ui/layout.js";
import { notify } from "../ui/notices.js";
import { useStillRows } from "../ui/still.js";
import { html } from "../ui/view.js";

export const titleOf = (checkpoint) => checkpoint.name ?? checkpoint.id;
const routeTo = (sandbox, checkpoint) => routeOf(sandbox, path`/checkpoints/${checkpoint.id}`);

/** Returns a sandbox's checkpoints, newest first. */
export async function checkpointsOf(sandbox, signal) {
  if (sandbox.state === "deleted") return [];
  return (await get(routeOf(sandbox, "/checkpoints"), {}, signal)).checkpoints.reverse();
}

function take(sandbox) {
  return openDialog({
    title: "Take a checkpoint",
    body: html`
      <p>A checkpoint saves this sandbox's memory, processes and disk, so that you can go back to them.</p>
      <${Field} label="Name" name="name" placeholder="Optional" />
    `,
    verb: "Take checkpoint",
    submit: (values) => post(routeOf(sandbox, "/checkpoints"), { name: textOf(values, "name") }),
    slow: "Taking the checkpoint…",
  });
}

function rollBack(sandbox, checkpoint) {
  async function submit(values) {
    // Each try takes its own, since the sandbox has gone on working after one that failed.
    const saved = values.has("save") && (await post(routeOf(sandbox, "/checkpoints")));
    await post(routeOf(sandbox, "/rollback"), { checkpoint: checkpoint.id });
    notify(
      `Rolled back to ${titleOf(checkpoint)}.${saved ? ` The state before that is the checkpoint ${saved.id}.` : ""}`,
    );
  }
  const body = html`
    <p>Its memory, processes and disk go back to ${exactTime(checkpoint.created_at)}. Its volumes do not.</p>
    <${Checkbox} name="save" label="Take a checkpoint first, so that the present state is not lost" checked />
  `;
  const title = `Roll back to ${titleOf(checkpoint)}?`;
  return openDialog({ title, body, verb: "Roll back", kind: "danger", submit, slow: "Rolling back…" });
}

function rename(sandbox, checkpoint) {
  return openDialog({
    title: "Rename the checkpoint",
    body: html`
      <${Field} label="Name" name="name" value=${checkpoint.name} hint="An automatic checkpoint with a name is kept." />
    `,
    verb: "Save",
    submit: (values) => patch(routeTo(sandbox, checkpoint), { name: textOf(values, "name") }),
  });
}

function deleteCheckpoint(sandbox, checkpoint) {
  const text = `You will no longer be able to go back to ${titleOf(checkpoint)}.`;
  return confirm({
    title: "Delete this checkpoint?",
    text,
    verb: "Delete",
    run: () => remove(routeTo(sandbox, checkpoint)),
  });
}

/** Shows what one does most with a checkpoint: seeing what has changed since, and going back to it. */
export function CheckpointButtons({ sandbox, checkpoint }) {
  const title = titleOf(checkpoint);
  const changes = href("sandboxes", sandbox.id, "changes", checkpoint.id);
  return html`
    <a class="button small" href=${changes} aria-label="Changes since ${title}">Changes since</a>
    <${Button} kind="small" label="Roll back to ${title}" run=${() => rollBack(sandbox, checkpoint)}>Roll back<//>
  `;
}

function Checkpoint({ sandbox, checkpoint, may, isGone }) {
  const title = titleOf(checkpoint);
  const action = (verb, run, word = "") =>
    html`<${Button} kind="link" label="${verb}${word} ${title}" run=${run}>${verb}<//>`;
  return html`
    <li class=${isGone ? "gone" : null}>
      <span class="grow mono">${title}</span>
      <span class="quiet">
        ${checkpoint.trigger !== "request" && "automatic, "}<${Ago} at=${checkpoint.created_at} />
      </span>
      ${
        may.useSandboxes &&
        html`
        <div class="row tools">
          ${action("Roll back", () => rollBack(sandbox, checkpoint), " to")}
          ${action("Fork", () => fork(sandbox, checkpoint.id))}
          ${action("Rename", () => rename(sandbox, checkpoint))}
          ${action("Delete", () => deleteCheckpoint(sandbox, checkpoint))}
        </div>
      `
      }
    </li>
  `;
}

export function CheckpointsCard({ sandbox, live, may }) {
  const still = useStillRows(live.data ?? [], (checkpoint) => checkpoint.id);
  const items = [...still.rows, ...still.arrivals].map(
    (each) =>
      html`
        <${Checkpoint}
          key=${each.id}
          sandbox=${sandbox}
          checkpoint=${each}
          may=${may}
          isGone=${still.goneKeys.has(each.id)}
        />
      `,
  );
  const list = () =>
    items.length ? html`<ul class="items" ...${still.listeners}>${items}</ul>` : html`<${Empty}>None yet.<//>`;
  const taking = may.useSandboxes && html`<${Button} kind="small" run=${() => take(sandbox)}>New checkpoint<//>`;
  return html`<${Card} title="Checkpoints" tools=${taking}><${Loaded} live=${live}>${list}<//><//>`;
}
