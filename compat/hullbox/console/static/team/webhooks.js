// Lists, creates, changes and deletes the team's webhooks, and shows the deliveries of one.

import { useLive } from "../api/live.js";
import { get, patch, path, post, remove } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button, Copyable } from "../ui/buttons.js";
import { confirm, openDialog } from "../ui/dialogs.js";
import { Ago, Clock, milliseconds, number } from "../ui/format.js";
import { Checkbox, Field, Filter, textOf } from "../ui/forms.js";
import { Badge, Card, Chips, Empty, Figure, Heading, href, Loaded, Meter } from "../ui/layout.js";
import { actionsColumn, Pager, Table, usePaging } from "../ui/table.js";
import { html, useState } from "../ui/view.js";

const PREFIX = "sandbox.lifecycle.";
const EVENTS = ["created", "updated", "checkpointed", "paused", "resumed", "killed"];

const routeOf = (webhook, rest = "") => path`/events/webhooks/${webhook.id}` + rest;
const shortName = (type) => type.replace(PREFIX, "");
const StateBadge = ({ webhook }) => html`<${Badge} word=${webhook.enabled ? "enabled" : "disabled"} />`;

/** Shows the form for a webhook, or for a new one if there is none. */
function edit(webhook) {
  const hint = webhook
    ? "Leave it empty to keep the present one."
    : "Your receiver checks signatures with it. It is never shown again.";
  const box = (name) => html`
    <${Checkbox}
      label=${name}
      name="events"
      value=${PREFIX + name}
      checked=${webhook?.events.includes(PREFIX + name) ?? true}
    />
  `;
  const body = html`
    <${Field} label="Name" name="name" value=${webhook?.name} required />
    <${Field}
      label="URL"
      name="url"
      type="url"
      value=${webhook?.url}
      placeholder="https://example.com/events"
      required
    />
    <${Field} label="Signing secret" name="secret" type="password" hint=${hint} required=${!webhook} />
    <fieldset><legend>Events</legend><div class="columns narrow tight">${EVENTS.map(box)}</div></fieldset>
    <${Checkbox} label="Enabled" name="enabled" checked=${webhook?.enabled ?? true} />
  `;
  function submit(values) {
    const fields = {
      name: textOf(values, "name"),
      url: textOf(values, "url"),
      signatureSecret: textOf(values, "secret"),
      events: values.getAll("events"),
      enabled: values.has("enabled"),
    };
    return webhook ? patch(routeOf(webhook), fields) : post("/events/webhooks", fields);
  }
  return openDialog({
    title: webhook ? `Edit ${webhook.name}` : "New webhook",
    body,
    verb: webhook ? "Save" : "Create",
    submit,
  });
}

function deleteWebhook(webhook) {
  const text = "The events that still wait for it will not be sent.";
  return confirm({ title: `Delete ${webhook.name}?`, text, verb: "Delete", run: () => remove(routeOf(webhook)) });
}

export function WebhooksPage() {
  const may = useRights();
  const live = useLive((signal) => get("/events/webhooks", {}, signal), [], { everyMs: 5000 });
  const buttons = (webhook) => html`
    <${Button} label="Edit ${webhook.name}" run=${() => edit(webhook)}>Edit<//>
    <${Button} kind="danger" label="Delete ${webhook.name}" run=${() => deleteWebhook(webhook)}>Delete<//>
  `;
  const columns = [
    {
      title: "Name",
      kind: "text",
      sort: (each) => each.name,
      cell: (each) => html`<a href=${href("webhooks", each.id)}>${each.name}</a>`,
    },
    { title: "State", cell: (each) => html`<${StateBadge} webhook=${each} />` },
    {
      title: "URL",
      kind: "text",
      cell: (each) => html`<${Copyable} text=${each.url} what="the URL of ${each.name}" />`,
    },
    { title: "Events", kind: "text", cell: (each) => html`<${Chips} texts=${each.events.map(shortName)} most=${3} />` },
    { title: "Created", sort: (each) => each.createdAt, cell: (each) => html`<${Ago} at=${each.createdAt} />` },
    may.changeTeam && actionsColumn(buttons),
  ];
  const table = (rows) => html`<${Table} label="Webhooks" columns=${columns} rows=${rows} empty="None yet." />`;
  return html`
    <${Heading} title="Webhooks" about="The server posts your sandboxes' lifecycle events to these URLs.">
      ${may.changeTeam && html`<${Button} kind="primary" run=${() => edit()}>New webhook<//>`}
    <//>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}

const ATTEMPT_COLUMNS = [
  { title: "Event", cell: (attempt) => shortName(attempt.eventType) },
  { title: "Result", cell: (attempt) => html`<${Badge} word=${attempt.status} />` },
  {
    title: "Sandbox",
    kind: "mono",
    cell: (attempt) => html`<a href=${href("sandboxes", attempt.sandboxId)}>${attempt.sandboxId}</a>`,
  },
  {
    title: "Reply",
    kind: "text",
    cell: (attempt) =>
      [attempt.responseHttpStatusCode, attempt.errorMessage, attempt.responseBody?.slice(0, 200)]
        .filter(Boolean)
        .join(" · "),
  },
  { title: "Took", cell: (attempt) => milliseconds(attempt.durationMs) },
  { title: "Time", cell: (attempt) => html`<${Clock} at=${attempt.timestamp} />` },
];

function Deliveries({ webhook }) {
  const [status, setStatus] = useState("");
  const paging = usePaging(status);
  const query = { deliveryStatus: status, cursor: paging.after, limit: 50 };
  const live = useLive((signal) => get(routeOf(webhook, "/deliveries"), query, signal), query, { everyMs: 3000 });
  const table = (page) => html`
    <${Table}
      label="Attempts"
      columns=${ATTEMPT_COLUMNS}
      rows=${page.data.flatMap((event) => event.attempts)}
      identity=${live.identity}
      empty="None so far."
    />
    <${Pager} paging=${paging} next=${live.isCurrent && page.nextCursor} />
  `;
  const choices = [
    ["", "All"],
    ["failed", "Failed"],
    ["success", "Succeeded"],
  ];
  const filter = html`<${Filter} label="Show" choices=${choices} value=${status} onChange=${setStatus} />`;
  return html`<${Card} title="Deliveries" tools=${filter}><${Loaded} live=${live}>${table}<//><//>`;
}

export function WebhookPage({ id, parent }) {
  const may = useRights();
  const load = (signal) => Promise.all(["", "/stats"].map((rest) => get(routeOf({ id }, rest), {}, signal)));
  const live = useLive(load, [], { everyMs: 5000 });
  const [webhook] = live.data ?? [];
  const figure = (title, value, words) => html`<${Figure} title=${title}><${Meter} used=${value} words=${words} /><//>`;
  const content = ([, totals]) => html`
    <div class="columns narrow">
      ${figure("Attempts in the last day", totals.total, number)} ${figure("Failed", totals.failed, number)}
      ${figure("Average time", totals.durationMs.average, milliseconds)}
    </div>
    ${may.changeTeam ? html`<${Deliveries} webhook=${webhook} />` : html`
      <${Empty}>A viewer's key cannot read deliveries.<//>
    `}
  `;
  return html`
    <${Heading}
      title=${live.error?.status === 404 ? "Not found" : (webhook?.name ?? id)}
      parent=${parent}
      beside=${webhook && html`<${StateBadge} webhook=${webhook} />`}
      about=${webhook && html`<${Copyable} text=${webhook.url} what="the URL" />`}
    >
      ${webhook && may.changeTeam && html`<${Button} run=${() => edit(webhook)}>Edit<//>`}
    <//>
    <${Loaded} live=${live}>${content}<//>
  `;
}
