// Lists, creates and deletes the team's volumes, and browses the files in one.

import { useLive } from "../api/live.js";
import { get, path, post, remove } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { FileBrowser } from "../files/browser.js";
import { volumeFiles } from "../files/places.js";
import { Button, Copyable } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { Field, textOf } from "../ui/forms.js";
import { Empty, Heading, href, Loaded } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html } from "../ui/view.js";

function newVolume() {
  return openDialog({
    title: "New volume",
    body: html`<${Field} label="Name" name="name" required />`,
    verb: "Create",
    submit: (values) => post("/volumes", { name: textOf(values, "name") }),
  });
}

function deleteVolume(volume) {
  const run = () => remove(path`/volumes/${volume.volumeID}`);
  return confirm({
    title: `Delete ${volume.name}?`,
    text: "All of its files will be gone for good.",
    verb: "Delete",
    run,
  });
}

export function VolumesPage() {
  const may = useRights();
  const live = useLive((signal) => get("/volumes", {}, signal), [], { everyMs: 5000 });
  const name = (volume) =>
    may.changeTeam ? html`<a href=${href("volumes", volume.volumeID)}>${volume.name}</a>` : volume.name;
  const deleting = (volume) =>
    html`<${Button} kind="danger" label="Delete ${volume.name}" run=${() => deleteVolume(volume)}>Delete<//>`;
  const columns = [
    { title: "Name", kind: "text", sort: (volume) => volume.name, cell: name },
    { title: "Id", cell: (volume) => html`<${Copyable} text=${volume.volumeID} what="the id of ${volume.name}" />` },
    may.changeTeam && actionsColumn(deleting),
  ];
  const table = (rows) =>
    html`
      <${Table}
        label="Volumes"
        columns=${columns}
        rows=${rows}
        keyOf=${(volume) => volume.volumeID}
        empty="None yet."
      />
    `;
  return html`
    <${Heading} title="Volumes" about="A volume holds files that outlive the sandboxes which mount it.">
      ${may.changeTeam && html`<${Button} kind="primary" run=${newVolume}>New volume<//>`}
    <//>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}

export function VolumePage({ id, rest: [place], parent }) {
  const live = useLive((signal) => get(path`/volumes/${id}`, {}, signal), []);
  const title = live.error?.status === 404 ? "Not found" : (live.data?.name ?? id);
  function files(volume) {
    if (!volume.token) return html`<${Empty}>A viewer's key cannot read a volume's files.<//>`;
    return html`<${FileBrowser} place=${volumeFiles(volume)} path=${place || "/"} />`;
  }
  return html`<${Heading} title=${title} parent=${parent} /><${Loaded} live=${live}>${files}<//>`;
}
