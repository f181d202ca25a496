// Lists, adds, changes and revokes credentials. No reply has a value, so none is ever shown.

import { useLive } from "../api/live.js";
import { get, patch, path, post, remove } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { Ago, duration } from "../ui/format.js";
import { Checkbox, Field, numberOf, secondsOf, Select, textOf, wordsOf } from "../ui/forms.js";
import { Chips, Heading, href, Loaded } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html, useState } from "../ui/view.js";

const FORMATS = [
  ["bearer", "Bearer token"],
  ["basic", "Basic authentication"],
  ["custom", "Another header"],
];

const routeOf = (credential) => path`/v1/credentials/${credential.id}`;
const ValueField = () =>
  html`<${Field} label="Value" name="value" type="password" hint="It is never shown again." required />`;

function FormatFields({ credential }) {
  const [format, setFormat] = useState(credential.format ?? "bearer");
  return html`
    <div class="columns narrow">
      <${Select}
        label="Sent as"
        name="format"
        choices=${FORMATS}
        value=${credential.format}
        onChange=${(event) => setFormat(event.target.value)}
      />
      ${format === "basic" && html`
        <${Field} label="User name" name="username" value=${credential.username} required />
      `}
      ${
        format === "custom" &&
        html`
        <${Field} label="Header" name="header" value=${credential.header} placeholder="X-Api-Key" required />
        <${Field} label="Its text" name="template" value=${credential.template ?? "{value}"} required />
      `
      }
    </div>
  `;
}

/** A credential without a format only restricts one of a wider scope. */
function BindingFields({ credential = {} }) {
  const limit = credential.rate_limit;
  return html`
    <${Field}
      label="Hosts"
      name="hosts"
      value=${credential.hosts?.join(" ")}
      placeholder="api.example.com"
      hint="The gateway adds it to requests for these hosts, and the sandbox never sees it."
    />
    ${credential.format !== null && html`<${FormatFields} credential=${credential} />`}
    <div class="columns narrow">
      <${Field} label="Only these methods" name="methods" value=${credential.methods?.join(" ")} placeholder="Any" />
      <${Field} label="Only under these paths" name="paths" value=${credential.paths?.join(" ")} placeholder="Any" />
    </div>
    <div class="columns narrow">
      <${Field}
        label="At most this many requests"
        name="requests"
        type="number"
        min="1"
        value=${limit?.requests}
        placeholder="No limit"
      />
      <${Field} label="In each" name="window" value=${limit ? `${limit.seconds}s` : "1m"} />
    </div>
    <${Checkbox} label="Also send it in WebSocket handshakes" name="websocket" checked=${credential.websocket} />
  `;
}

function bindingOf(values) {
  const requests = numberOf(values, "requests");
  const given = ["format", "username", "header", "template"].filter((name) => values.has(name));
  return {
    hosts: wordsOf(values, "hosts"),
    methods: wordsOf(values, "methods").map((method) => method.toUpperCase()),
    paths: (values.get("paths") ?? "").split(/,?\s+/).filter(Boolean),
    rate_limit: requests && { requests, seconds: secondsOf(values, "window", "In each") },
    websocket: values.has("websocket"),
    ...Object.fromEntries(given.map((name) => [name, textOf(values, name)])),
  };
}

function NewFields() {
  const [scope, setScope] = useState("team");
  const scopes = [
    ["team", "The whole team"],
    ["sandbox", "One sandbox"],
  ];
  if (useRights().administer) scopes.push(["installation", "Every team"]);
  return html`
    <div class="columns narrow">
      <${Field} label="Name" name="name" required />
      <${Select} label="For" name="scope" choices=${scopes} onChange=${(event) => setScope(event.target.value)} />
      ${scope === "sandbox" && html`<${Field} label="Its id or name" name="sandbox_id" required />`}
    </div>
    <${ValueField} /><${BindingFields} />
  `;
}

function newCredential() {
  function submit(values) {
    const [name, scope, sandbox_id, value] = ["name", "scope", "sandbox_id", "value"].map((field) =>
      textOf(values, field),
    );
    return post("/v1/credentials", { name, scope, sandbox_id, value, ...bindingOf(values) });
  }
  return openDialog({ title: "New credential", body: html`<${NewFields} />`, verb: "Create", submit, isWide: true });
}

function edit(credential) {
  const body = html`<${BindingFields} credential=${credential} />`;
  const submit = (values) => patch(routeOf(credential), bindingOf(values));
  return openDialog({ title: `Edit ${credential.name}`, body, verb: "Save", submit, isWide: true });
}

function rotate(credential) {
  const submit = (values) => patch(routeOf(credential), { value: textOf(values, "value") });
  return openDialog({
    title: `A new value for ${credential.name}`,
    body: html`<${ValueField} />`,
    verb: "Save",
    submit,
  });
}

function revoke(credential) {
  const text = "Its value is deleted, and the connections that have used it are closed.";
  return confirm({ title: `Revoke ${credential.name}?`, text, verb: "Revoke", run: () => remove(routeOf(credential)) });
}

function restrictionsOf({ methods, paths, rate_limit: limit }) {
  return [...methods, ...paths, ...(limit ? [`${limit.requests} in ${duration(limit.seconds)}`] : [])];
}

export function CredentialsPage() {
  const may = useRights();
  const live = useLive((signal) => get("/v1/credentials", {}, signal), [], { everyMs: 5000 });
  function buttons(credential) {
    if (credential.scope === "installation" && !may.administer) return null;
    const button = (verb, run, kind) =>
      html`<${Button} kind=${kind} label="${verb} ${credential.name}" run=${() => run(credential)}>${verb}<//>`;
    return [button("Edit", edit), credential.format && button("Rotate", rotate), button("Revoke", revoke, "danger")];
  }
  const scope = (each) =>
    each.sandbox_id
      ? html`<a class="mono" href=${href("sandboxes", each.sandbox_id)}>${each.sandbox_id}</a>`
      : each.scope;
  const chips = (texts) => texts.length > 0 && html`<${Chips} texts=${texts} most=${3} />`;
  const columns = [
    { title: "Name", kind: "text", sort: (each) => each.name, cell: (each) => each.name },
    { title: "Scope", sort: (each) => each.scope, cell: scope },
    { title: "Hosts", kind: "text", cell: (each) => chips(each.hosts) },
    { title: "Only", kind: "text", cell: (each) => chips(restrictionsOf(each)) },
    { title: "Version", cell: (each) => each.version },
    { title: "Changed", sort: (each) => each.updated_at, cell: (each) => html`<${Ago} at=${each.updated_at} />` },
    may.changeTeam && actionsColumn(buttons),
  ];
  const table = ({ credentials }) =>
    html`<${Table} label="Credentials" columns=${columns} rows=${credentials} empty="None yet." />`;
  return html`
    <${Heading} title="Credentials" about="The gateway adds these to sandboxes' requests. No sandbox can read them.">
      ${may.changeTeam && html`<${Button} kind="primary" run=${newCredential}>New credential<//>`}
    <//>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}
