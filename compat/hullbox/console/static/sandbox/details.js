// Shows a sandbox's charts, settings and metadata.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button, Copyable } from "../ui/buttons.js";
import { Chart } from "../ui/charts.js";
import { Ago, bytes, capitalised, duration, mib, size } from "../ui/format.js";
import { Card, Chips, Empty, Facts, Problem } from "../ui/layout.js";
import { html } from "../ui/view.js";
import { rename } from "./actions.js";
import { chartsOf, ON_TIMEOUT, routeOf, TimeLeft, whyStopped } from "./common.js";
import { PortsCard } from "./ports.js";

function factsOf(sandbox, lastSample) {
  const volumes = Object.entries(sandbox.volumes).map(([place, name]) => `${name} at ${place}`);
  const disk = mib(sandbox.disk_mib);
  const idleSeconds = sandbox.idle_suspend_seconds;
  const hasTimeout = sandbox.timeout_remaining_seconds != null;
  return [
    ["Id", html`<${Copyable} text=${sandbox.id} what="the id" />`],
    ["Name", sandbox.name ?? "None"],
    ["Template", sandbox.template_name ?? sandbox.template_id],
    ["Size", size(sandbox)],
    ["Disk", lastSample ? `${bytes(lastSample.disk_used_bytes)} of ${disk}` : disk],
    ["Created", html`<${Ago} at=${sandbox.created_at} />`],
    [
      "State",
      sandbox.stopped_at ? html`${capitalised(whyStopped(sandbox))}, <${Ago} at=${sandbox.stopped_at} />` : "Running",
    ],
    sandbox.memory && ["Its memory", capitalised(sandbox.memory)],
    ["Timeout", html`<${TimeLeft} sandbox=${sandbox} />`],
    hasTimeout && ["When that passes", new Map(ON_TIMEOUT).get(sandbox.on_timeout)],
    sandbox.retained_until && ["Deleted unless woken", html`<${Ago} at=${sandbox.retained_until} />`],
    ["Suspends when idle", idleSeconds ? `After ${duration(idleSeconds)}` : "Never"],
    ["Ports", sandbox.private_ports ? "Private" : "Public"],
    volumes.length > 0 && ["Volumes", html`<${Chips} texts=${volumes} />`],
  ];
}

export function DetailsTab({ sandbox }) {
  const may = useRights();
  const load = (signal) => get(routeOf(sandbox, "/metrics"), { seconds: 900 }, signal);
  const metrics = useLive(load, [sandbox.state], { everyMs: 5000 });
  const samples = metrics.data?.samples ?? [];
  const charts = chartsOf(samples);
  const empty = metrics.data ? "Only a running sandbox reports this." : "Loading…";
  const metadata = Object.entries(sandbox.metadata);
  const renaming = may.useSandboxes && html`<${Button} kind="small" run=${() => rename(sandbox)}>Rename<//>`;
  return html`
    <div class="columns">
      <${Card} title="Details" tools=${renaming}>
        <div class="body"><${Facts} pairs=${factsOf(sandbox, samples.at(-1))} /></div>
      <//>
      <div class="stack">
        <${Chart} ...${charts.cpu} empty=${empty} />
        <${Chart} ...${charts.memory} empty=${empty} />
      </div>
    </div>
    <div class="columns">
      <${Card} title="Metadata">
        ${metadata.length ? html`
          <div class="body"><${Facts} pairs=${metadata} /></div>
        ` : html`<${Empty}>It has none.<//>`}
      <//>
      ${may.useSandboxes && html`<${PortsCard} sandbox=${sandbox} />`}
    </div>
    <${Problem} error=${metrics.error} />
  `;
}
