// Lists, creates, changes and revokes API keys.

import { useLive } from "../api/live.js";
import { get, patch, path, post, remove } from "../api/requests.js";
import { session } from "../api/session.js";
import { Button, Copyable } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { Ago, exactTime } from "../ui/format.js";
import { Checkbox, Field, Filter, secondsOf, Select, textOf, wordsOf } from "../ui/forms.js";
import { Badge, Chips, Heading, Loaded } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html, useState } from "../ui/view.js";

const ROLES = [
  ["viewer", "Viewer: only reads"],
  ["member", "Member: uses and changes what its team has"],
  ["admin", "Admin: manages every team"],
];

const routeOf = (key) => path`/v1/keys/${key.id}`;
const titleOf = (key) => key.name || `…${key.hint}`;

function Fields({ apiKey: key = {} }) {
  const [role, setRole] = useState(key.role ?? "member");
  const expiryHint = key.expires_at
    ? `It expires on ${exactTime(key.expires_at)}. Type "never" to lift that.`
    : "Such as 90d.";
  return html`
    <${Field} label="Name" name="name" value=${key.name} maxlength="100" required=${!key.id} />
    <${Select}
      label="Role"
      name="role"
      choices=${ROLES}
      value=${key.role ?? "member"}
      onChange=${(event) => setRole(event.target.value)}
    />
    <${Field}
      label="Expires in"
      name="expiry"
      placeholder=${key.expires_at ? "Unchanged" : "Never"}
      hint=${expiryHint}
    />
    ${
      role !== "admin" &&
      html`
      <${Field} label="Only these templates" name="templates" value=${key.templates?.join(" ")} placeholder="Any" />
      <${Checkbox} label="Only the sandboxes that it has created" name="own_sandboxes" checked=${key.own_sandboxes} />
    `
    }
  `;
}

function expiryOf(values) {
  const text = textOf(values, "expiry")?.toLowerCase();
  if (!text) return undefined;
  return text === "never"
    ? null
    : new Date(Date.now() + 1000 * secondsOf(values, "expiry", "Expires in")).toISOString();
}

function settingsOf(values) {
  const templates = wordsOf(values, "templates");
  return {
    name: textOf(values, "name") ?? "",
    role: values.get("role"),
    expires_at: expiryOf(values),
    templates: templates.length ? templates : null,
    own_sandboxes: values.has("own_sandboxes"),
  };
}

function showSecret(key) {
  const body = html`
    <p>Copy it now. The server keeps only its hash, so it is never shown again.</p>
    <div class="snippet secret"><${Copyable} text=${key.key} what="the key" /></div>
  `;
  openDialog({ title: `The key ${titleOf(key)}`, body, cancel: "Done" });
}

async function newKey() {
  const teams = (await get("/v1/teams")).teams.map((team) => team.name);
  const body = html`
    <${Fields} /><${Select} label="Team" name="team" choices=${teams} value=${session.value.team.name} />
  `;
  // The secret is shown from here, so that it also appears if the form has been closed meanwhile.
  const submit = (values) => post("/v1/keys", { team: values.get("team"), ...settingsOf(values) }).then(showSecret);
  return openDialog({ title: "New API key", body, verb: "Create", submit });
}

/** Sends only what has changed, since a key may be limited to a template that no longer exists. */
function edit(key) {
  function submit(values) {
    const changes = Object.entries(settingsOf(values)).filter(([name, value]) => String(value) !== String(key[name]));
    return patch(routeOf(key), Object.fromEntries(changes));
  }
  return openDialog({ title: `Edit ${titleOf(key)}`, body: html`<${Fields} apiKey=${key} />`, verb: "Save", submit });
}

function revoke(key) {
  const own = key.id === session.value.key.id ? " You are signed in with it, and will be signed out." : "";
  const text = `Whatever uses it stops working at once. This cannot be undone.${own}`;
  return confirm({ title: `Revoke ${titleOf(key)}?`, text, verb: "Revoke", run: () => remove(routeOf(key)) });
}

const limitsOf = (key) => [...(key.own_sandboxes ? ["own sandboxes"] : []), ...(key.templates ?? [])];

const COLUMNS = [
  { title: "Name", kind: "text", sort: (key) => key.name, cell: (key) => key.name || "No name" },
  { title: "Key", kind: "mono", cell: (key) => `…${key.hint}` },
  { title: "Team", sort: (key) => key.team, cell: (key) => key.team },
  { title: "Role", sort: (key) => key.role, cell: (key) => key.role },
  {
    title: "Limits",
    kind: "text",
    cell: (key) => limitsOf(key).length > 0 && html`<${Chips} texts=${limitsOf(key)} most=${3} />`,
  },
  { title: "Status", sort: (key) => key.status, cell: (key) => html`<${Badge} word=${key.status} />` },
  {
    title: "Expires",
    sort: (key) => key.expires_at,
    cell: (key) => (key.expires_at ? html`<${Ago} at=${key.expires_at} />` : "Never"),
  },
  { title: "Created", sort: (key) => key.created_at, cell: (key) => html`<${Ago} at=${key.created_at} />` },
  actionsColumn(
    (key) =>
      key.status !== "revoked" &&
      html`
      <${Button} label="Edit ${titleOf(key)}" run=${() => edit(key)}>Edit<//>
      <${Button} kind="danger" label="Revoke ${titleOf(key)}" run=${() => revoke(key)}>Revoke<//>
    `,
  ),
];

export function KeysPage() {
  const [shown, setShown] = useState("");
  const live = useLive((signal) => get("/v1/keys", {}, signal), [], { everyMs: 5000 });
  function table({ keys }) {
    const rows = keys.filter((key) => shown === "all" || key.status !== "revoked");
    return html`<${Table} label="API keys" columns=${COLUMNS} rows=${rows} identity=${shown} />`;
  }
  return html`
    <${Heading} title="API keys" about="Give each person and each program a key of its own.">
      <${Filter} label="Show" choices=${[
        ["", "Without revoked keys"],
        ["all", "All keys"],
      ]} value=${shown} onChange=${setShown} />
      <${Button} kind="primary" run=${newKey}>New key<//>
    <//>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}
