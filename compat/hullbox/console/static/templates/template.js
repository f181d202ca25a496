// Shows one template or snapshot with its builds. A failed build's step and error come first.

import { useLive } from "../api/live.js";
import { get, path } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button, Copyable } from "../ui/buttons.js";
import { Ago, duration, size } from "../ui/format.js";
import { Badge, Card, Chips, Empty, Heading, href, Loaded, Output, Problem } from "../ui/layout.js";
import { Table } from "../ui/table.js";
import { html, useLayoutEffect, useMemo, useRef } from "../ui/view.js";
import { deleteTemplate, StartButton, titleOf } from "./lists.js";

const LINES_AT_ONCE = 5000;
const SHOWN_LINES = 5000;

function Failure({ build }) {
  const step = build.failed_step;
  return html`
    <section class="card failed-step" aria-label="Why the build failed">
      <header>
        <h2>${step ? `Step ${step.number} failed` : "The build failed"}</h2>
        <code class="grow">${step?.instruction}</code>
      </header>
      <${Output} label="Error">${build.error ?? "This key may not read the error."}<//>
    </section>
  `;
}

function BuildLog({ build }) {
  const log = useRef({ lines: [], count: 0 }).current;
  async function load(signal) {
    const route = path`/v1/templates/${build.template_id}/builds/${build.id}`;
    for (let isFull = true; isFull;) {
      const { log: lines } = await get(route, { offset: log.count, limit: LINES_AT_ONCE }, signal);
      if (signal.aborted) return log;
      log.lines = [...log.lines, ...lines.map((line, index) => ({ ...line, number: log.count + index }))].slice(
        -SHOWN_LINES,
      );
      log.count += lines.length;
      isFull = lines.length === LINES_AT_ONCE;
    }
    return log;
  }
  const live = useLive(load, [build.status], { everyMs: build.finished_at ? 30_000 : 1500 });

  const box = useRef();
  const wasAtEnd = !box.current || box.current.scrollHeight - box.current.scrollTop - box.current.clientHeight < 30;
  useLayoutEffect(() => void (wasAtEnd && box.current?.scrollTo(0, box.current.scrollHeight)), [log.count]);
  const line = ({ number, level, at, message }) => html`
    <div key=${number} class=${level}><span class="quiet">${new Date(at).toLocaleTimeString()}  </span>${message}</div>
  `;
  const lines = useMemo(() => log.lines.map(line), [log.count]);
  const note = log.count > SHOWN_LINES && html`<span class="quiet">The last ${SHOWN_LINES} lines</span>`;
  return html`
    <${Card} title="Log" tools=${note}>
      <${Output} label="Build log" boxRef=${box}>${lines}<//>
      <${Problem} error=${live.error} />
    <//>
  `;
}

function Builds({ template, chosen, section }) {
  const took = (build) =>
    build.finished_at && duration((new Date(build.finished_at) - new Date(build.created_at)) / 1000);
  const link = (build) => html`
    <a href=${href(section, template.id, build.id)} aria-current=${build === chosen ? "true" : null}>${build.id}</a>
  `;
  const columns = [
    {
      title: "Build",
      kind: "mono",
      cell: (build) => (build === chosen ? html`<strong>${link(build)}</strong>` : link(build)),
    },
    { title: "Status", cell: (build) => html`<${Badge} word=${build.snapshot ? "snapshot" : build.status} />` },
    { title: "Tags", cell: (build) => build.tags.length > 0 && html`<${Chips} texts=${build.tags} most=${5} />` },
    { title: "Size", cell: size },
    { title: "Started", cell: (build) => html`<${Ago} at=${build.created_at} />` },
    { title: "Took", cell: took },
  ];
  return html`
    <${Card} title="Builds">
      <${Table} label="Builds" columns=${columns} rows=${template.builds} empty="It has no build." />
    <//>
  `;
}

export function TemplatePage({ id, rest: [buildId], parent }) {
  const may = useRights();
  const section = parent.toLowerCase();
  const live = useLive((signal) => get(path`/v1/templates/${id}`, {}, signal), [], { everyMs: 2000 });
  const isMissing = live.error?.status === 404;
  const template = !isMissing && live.data;

  async function deleteAndLeave() {
    if (await deleteTemplate(template)) location.hash = href(section);
  }

  function content() {
    const chosen = template.builds.find((build) => build.id === buildId) ?? template.builds[0];
    return html`
      ${chosen?.status === "failed" && html`<${Failure} build=${chosen} />`}
      <${Builds} template=${template} chosen=${chosen} section=${section} />
      ${chosen && !chosen.snapshot && html`<${BuildLog} key=${chosen.id} build=${chosen} />`}
    `;
  }

  const about = template && html`<${Copyable} text=${template.id} what="the id" />`;
  return html`
    <${Heading} title=${isMissing ? "Not found" : titleOf(template || { id })} parent=${parent} about=${about}>
      ${template && may.useSandboxes && html`<${StartButton} template=${template} />`}
      ${template && may.changeTeam && html`<${Button} kind="danger" run=${deleteAndLeave}>Delete<//>`}
    <//>
    ${isMissing ? html`<${Empty}>${live.error.message}<//>` : html`<${Loaded} live=${live}>${content}<//>`}
  `;
}
