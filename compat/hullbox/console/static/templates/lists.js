// Lists the team's templates, and its snapshots.

import { useLive } from "../api/live.js";
import { get, path, remove } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { newSandbox } from "../sandboxes/new.js";
import { Button, Copyable } from "../ui/buttons.js";
import { confirm } from "../ui/dialogs.js";
import { Ago, size } from "../ui/format.js";
import { Badge, Card, Chips, Heading, href, Loaded } from "../ui/layout.js";
import { actionsColumn, Pager, Table, usePaging } from "../ui/table.js";
import { html } from "../ui/view.js";

const PAGE_SIZE = 100;

export const titleOf = (template) => template.name ?? template.id;

export function StartButton({ template, kind }) {
  const tag = template.tags.includes("default") ? "default" : template.tags[0];
  const run = () => newSandbox(`${titleOf(template)}:${tag}`);
  return tag && html`<${Button} kind=${kind} label="New sandbox from ${titleOf(template)}" run=${run}>New sandbox<//>`;
}

/** Resolves to true if it was deleted. */
export function deleteTemplate(template) {
  return confirm({
    title: `Delete ${titleOf(template)}?`,
    text: "All of its builds, snapshots and tags will be gone for good. Sandboxes that were made from it keep running.",
    verb: "Delete",
    run: () => remove(path`/v1/templates/${template.id}`).then(() => true),
  });
}

function useList(kind) {
  const paging = usePaging(kind);
  const query = { kind, limit: PAGE_SIZE, after: paging.after };
  return {
    paging,
    live: useLive((signal) => get("/v1/templates", query, signal), query, { everyMs: 4000, followsEvents: true }),
  };
}

function List({ section, label, empty, paging, live }) {
  const may = useRights();
  const buttons = (template) => html`
    ${may.useSandboxes && html`<${StartButton} template=${template} />`}
    ${may.changeTeam && html`
      <${Button} kind="danger" label="Delete ${titleOf(template)}" run=${() => deleteTemplate(template)}>Delete<//>
    `}
  `;
  const status = (template) => template.builds[0]?.status;
  const columns = [
    {
      title: "Name",
      kind: "text",
      sort: titleOf,
      cell: (each) => html`<a href=${href(section, each.id)}>${titleOf(each)}</a>`,
    },
    section === "templates" && {
      title: "Last build",
      sort: status,
      cell: (each) => status(each) && html`<${Badge} word=${status(each)} />`,
    },
    { title: "Id", cell: (each) => html`<${Copyable} text=${each.id} what="the id of ${titleOf(each)}" />` },
    { title: "Tags", cell: (each) => each.tags.length > 0 && html`<${Chips} texts=${each.tags} most=${3} />` },
    { title: "Size", cell: (each) => each.builds[0] && size(each.builds[0]) },
    { title: "Starts", sort: (each) => each.spawn_count, cell: (each) => each.spawn_count },
    { title: "Created", sort: (each) => each.created_at, cell: (each) => html`<${Ago} at=${each.created_at} />` },
    may.useSandboxes && actionsColumn(buttons),
  ];
  const table = (page) => html`
    <${Table} label=${label} columns=${columns} rows=${page.templates} identity=${live.identity} empty=${empty} />
    <${Pager} paging=${paging} next=${live.isCurrent && page.next} />
  `;
  return html`<div class="card"><${Loaded} live=${live}>${table}<//></div>`;
}

export function TemplatesPage() {
  const list = useList("template");
  const empty = html`<p>None yet. Build one with an E2B SDK, or with <code>hullbox templates build</code>.</p>`;
  return html`
    <${Heading} title="Templates" about="A sandbox starts from a template." />
    <${List} section="templates" label="Templates" empty=${empty} ...${list} />
    <${Card} title="Built in"><div class="body"><${Chips} texts=${list.live.data?.built_in ?? []} /></div><//>
  `;
}

export function SnapshotsPage() {
  const empty = "None yet. Take one on a sandbox's page.";
  return html`
    <${Heading} title="Snapshots" about="A snapshot is a saved sandbox from which you can start others." />
    <${List} section="snapshots" label="Snapshots" empty=${empty} ...${useList("snapshot")} />
  `;
}
