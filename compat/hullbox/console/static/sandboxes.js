// The list of sandboxes.

import { call, get, live } from "./api.js";
import { spark } from "./charts.js";
import { ask, badge, button, card, chips, fill, gap, h, hash, heading, link, mib, pager, table, when } from "./dom.js";

const PAGE = 50;
const METRICS_MS = 5000;
const SHOWN_LABELS = 3;

export const labels = (sandbox) => Object.entries(sandbox.metadata).map((pair) => pair.join("="));

async function create() {
  const found = await get("templates", { limit: 1000 });
  const own = found.templates.flatMap((one) => one.tags.map((tag) => `${one.name ?? one.id}:${tag}`));
  const choice = h("select", {}, [...found.built_in, ...own].map((name) => h("option", {}, name)));
  if (!(await ask("New sandbox", h("label", {}, "Template", choice), "Create", "primary"))) return;
  location.hash = hash("sandboxes", (await call("POST", "sandboxes", { json: { template: choice.value } })).id);
}

function figure(title, used, limit, words = String) {
  const of = limit != null && h("small.quiet", {}, ` of ${words(limit)}`);
  return h("div.card.figure", {}, h("span.quiet", {}, title), h("strong", {}, words(used), of));
}

export function sandboxes(view) {
  const figures = h("div.columns", { style: "--least: 150px" });
  const list = h("div");
  const cursors = [null];
  const metrics = new Map();
  let page = { sandboxes: [], next: null };
  let measuredAt = 0;
  let isMeasuring = false;

  function draw() {
    const columns = {
      Sandbox: (one) => h("span.mono", {}, link(one.id, "sandboxes", one.id)),
      State: (one) => badge(one.state),
      Template: (one) => one.template_name ?? one.template_id,
      CPU: (one) => spark("cpu", one.state === "running" ? metrics.get(one.id) : null),
      Memory: (one) => spark("memory", one.state === "running" ? metrics.get(one.id) : null),
      Metadata: (one) => h("span.text", {}, chips(labels(one).slice(0, SHOWN_LABELS))),
      Created: (one) => when(one.created_at),
    };
    const isFiltered = state.value || search.value;
    const none = isFiltered ? "No sandbox matches." : "No sandboxes yet. Create one here, or point an E2B client at this server.";
    fill(list, table(columns, page.sandboxes, none), pager(cursors, page.next, refresh));
  }

  // Apart from the list, and two at a time, so that a guest that hangs holds nothing else up.
  async function measure() {
    const isDue = Date.now() - measuredAt > METRICS_MS - 500;
    const queue = page.sandboxes.filter((one) => one.state === "running" && (isDue || !metrics.has(one.id)));
    if (isMeasuring || !queue.length) return;
    [isMeasuring, measuredAt] = [true, Date.now()];
    async function work() {
      for (let one; (one = queue.shift()) && !view.signal.aborted; ) {
        metrics.set(one.id, (await get(`sandboxes/${one.id}/metrics`, { seconds: 300 }, view.signal).catch(() => ({}))).samples);
      }
    }
    await Promise.all([work(), work()]);
    isMeasuring = false;
    draw();
  }

  async function load() {
    const [name, value] = search.value.trim().split(/=(.*)/s, 2);
    const filter = value === undefined ? { template: name || null } : { [`metadata.${name}`]: value };
    const query = { limit: PAGE, after: cursors.at(-1), state: state.value || null, ...filter };
    const [found, { team }] = await Promise.all([get("sandboxes", query, view.signal), get("me", {}, view.signal)]);
    page = found;
    for (const id of metrics.keys()) if (!page.sandboxes.some((one) => one.id === id)) metrics.delete(id);
    fill(figures,
      figure("Sandboxes", team.usage.sandboxes, team.quota.sandboxes),
      figure("Running or paused", team.usage.running_sandboxes, team.quota.running_sandboxes),
      figure("vCPUs", team.usage.vcpus, team.quota.vcpus),
      figure("Memory", team.usage.memory_mib, team.quota.memory_mib, mib),
    );
    draw();
    measure();
  }

  const restart = () => (cursors.splice(1), refresh());
  const states = ["running", "paused", "suspended"].map((name) => h("option", {}, name));
  const state = h("select", { "aria-label": "State", onchange: restart }, h("option", { value: "" }, "Any state"), states);
  const search = h("input", { type: "search", "aria-label": "Filter", placeholder: "Template, or key=value", oninput: restart });
  const refresh = live(view, load, METRICS_MS);
  return [heading("Sandboxes", gap(), !view.isViewer && button("New sandbox", create, { kind: "primary" })), figures, card("Live", list, search, state)];
}
