// Lists, creates and deletes teams, and sets their quotas.

import { useLive } from "../api/live.js";
import { get, patch, path, post, remove } from "../api/requests.js";
import { Button } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { mib, number } from "../ui/format.js";
import { Checkbox, Field, numberOf, Select, textOf } from "../ui/forms.js";
import { Heading, Loaded, Meter } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html } from "../ui/view.js";

const QUOTAS = [
  { name: "sandboxes", title: "Sandboxes" },
  { name: "running_sandboxes", title: "Running or paused" },
  { name: "vcpus", title: "vCPUs" },
  { name: "memory_mib", title: "Memory", label: "Memory in MiB", words: mib },
  { name: "templates", title: "Templates" },
  { name: "volumes", title: "Volumes" },
  { name: "checkpoints", title: "Checkpoints" },
];
const TIMELINE_LEVELS = [
  ["full", "Everything"],
  ["no_output", "Everything but output"],
  ["off", "Nothing"],
];

const routeOf = (team) => path`/v1/teams/${team.id}`;

/** Shows the form for a team, or for a new one if there is none. */
function edit(team) {
  const quotaField = ({ name, title, label = title }) => html`
    <${Field} label=${label} name=${name} type="number" min="0" value=${team?.quota[name]} placeholder="No limit" />
  `;
  const body = html`
    ${!team && html`<${Field} label="Name" name="name" required />`}
    <fieldset>
      <legend class="quiet">Quotas. Lowering one deletes nothing.</legend>
      <div class="columns narrow">${QUOTAS.map(quotaField)}</div>
    </fieldset>
    <${Select} label="Its timelines record" name="level" choices=${TIMELINE_LEVELS} value=${team?.timeline.level} />
    <${Checkbox} label="Make new sandboxes' ports private" name="private_ports" checked=${team?.private_ports} />
  `;
  function submit(values) {
    const settings = {
      quota: Object.fromEntries(QUOTAS.map(({ name }) => [name, numberOf(values, name)])),
      timeline: { level: values.get("level") },
      private_ports: values.has("private_ports"),
    };
    return team ? patch(routeOf(team), settings) : post("/v1/teams", { name: textOf(values, "name"), ...settings });
  }
  return openDialog({
    title: team ? `Edit ${team.name}` : "New team",
    body,
    verb: team ? "Save" : "Create",
    submit,
    isWide: true,
  });
}

function deleteTeam(team) {
  const text =
    "Its keys, credentials, webhooks and logs will be gone for good. It must have no sandbox, template or volume.";
  return confirm({ title: `Delete ${team.name}?`, text, verb: "Delete", run: () => remove(routeOf(team)) });
}

const COLUMNS = [
  { title: "Team", sort: (team) => team.name, cell: (team) => team.name },
  ...QUOTAS.map(({ name, title, words = number }) => ({
    title,
    sort: (team) => team.usage[name],
    cell: (team) => html`<${Meter} used=${team.usage[name]} limit=${team.quota[name]} words=${words} />`,
  })),
  actionsColumn(
    (team) => html`
      <${Button} label="Edit ${team.name}" run=${() => edit(team)}>Edit<//>
      <${Button} kind="danger" label="Delete ${team.name}" run=${() => deleteTeam(team)}>Delete<//>
    `,
  ),
];

export function TeamsPage() {
  const live = useLive((signal) => get("/v1/teams", {}, signal), [], { everyMs: 5000 });
  const table = ({ teams }) => html`<${Table} label="Teams" columns=${COLUMNS} rows=${teams} />`;
  return html`
    <${Heading} title="Teams" about="A team's keys see only what that team has. Each figure is its use of a quota.">
      <${Button} kind="primary" run=${() => edit()}>New team<//>
    <//>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}
