// One sandbox: its lifecycle actions, and its tabs.

import { call, get, live } from "./api.js";
import { chart } from "./charts.js";
import { ask, badge, button, bytes, card, chips, clock, duration, facts, fill, gap, h, hash, heading, link, mib, notify, table, text, when } from "./dom.js";
import { files } from "./files.js";
import { network } from "./network.js";
import { terminal } from "./terminal.js";

const TABS = { overview, terminal, files, network, log };
const VIEWERS_TABS = { overview, network, log };
const SHOWN_ENTRIES = 500;

export function sandbox(view, id, tab = "overview", ...rest) {
  const path = `sandboxes/${encodeURIComponent(id)}`;
  const [state, actions] = [h("span"), h("div.row")];
  const change = (verb) => () => call("POST", `${path}/${verb}`).then(refresh);

  async function fork() {
    const [copy] = (await call("POST", `${path}/fork`)).sandboxes;
    notify("This is the copy.");
    location.hash = hash("sandboxes", copy.id);
  }

  async function remove() {
    if (!(await ask("Delete this sandbox?", h("div", {}, `${id} and its files will be gone for good.`), "Delete"))) return;
    await call("DELETE", path);
    location.hash = hash("sandboxes");
  }

  let drawn;
  async function load() {
    const found = await get(path, {}, view.signal).catch((error) => {
      if (error.status === 404) return { state: "deleted" };
      throw error;
    });
    if (drawn === (drawn = found.state)) return;
    fill(state, badge(found.state));
    fill(actions, !view.isViewer && found.state !== "deleted" && [
      found.state === "running" ? button("Pause", change("pause"), { key: "run" }) : button("Wake", change("wake"), { key: "run" }),
      found.state !== "suspended" && button("Suspend", change("suspend"), { key: "suspend" }),
      found.state === "running" && button("Fork", fork),
      found.state === "running" && button("Snapshot", async () => notify(`Saved as ${(await call("POST", `${path}/snapshots`)).template}`)),
      button("Delete", remove, { kind: "danger" }),
    ]);
  }

  const refresh = live(view, load, 30000);
  const offered = view.isViewer ? VIEWERS_TABS : TABS;
  const chosen = Object.hasOwn(offered, tab) ? tab : "overview";
  const tabs = Object.keys(offered).map((name) =>
    Object.assign(link(name[0].toUpperCase() + name.slice(1), "sandboxes", id, name), { ariaCurrent: name === chosen ? "page" : null }));
  return [heading(h("span.mono", {}, id), state, gap(), actions), h("nav.tabs", { "aria-label": "Sandbox" }, tabs), TABS[chosen](view, { id, path }, ...rest)];
}

function overview(view, { path }) {
  const [charts, details] = [h("div.columns"), h("div.columns")];
  async function load() {
    const [one, { samples }] = await Promise.all([get(path, {}, view.signal), get(`${path}/metrics`, { seconds: 900 }, view.signal)]);
    const volumes = Object.entries(one.volumes).map(([place, name]) => `${name} at ${place}`);
    const rows = [
      ["Template", one.template_name ?? one.template_id],
      ["Size", `${one.vcpus} vCPUs, ${mib(one.memory_mib)} of memory`],
      ["Disk", samples.length ? `${bytes(samples.at(-1).disk_used_bytes)} of ${mib(one.disk_mib)}` : mib(one.disk_mib)],
      ["Created", when(one.created_at)],
      one.stopped_at && ["Stopped", [when(one.stopped_at), `, by ${one.cause}. Its memory is ${one.memory}`]],
      ["Timeout", one.timeout_at ? when(one.timeout_at) : "None"],
      ["Suspends when idle", one.idle_suspend_seconds ? `After ${duration(one.idle_suspend_seconds)}` : "Never"],
      ["Ports", h("code", {}, `PORT-${one.id}.${one.domain}`)],
      volumes.length && ["Volumes", chips(volumes)],
    ];
    const metadata = Object.entries(one.metadata);
    fill(charts, chart("cpu", samples), chart("memory", samples));
    if (getSelection().isCollapsed) {
      fill(details,
        card("Details", h("div.body", {}, facts(rows.filter(Boolean)))),
        card("Metadata", metadata.length ? h("div.body", {}, facts(metadata)) : h("p.empty", {}, "It has none.")),
      );
    }
  }
  live(view, load, 5000);
  return [charts, details];
}

function log(view, { path }) {
  const list = h("div");
  const columns = {
    Time: (one) => clock(one.at),
    Level: (one) => badge(one.level),
    Event: (one) => text(one.message),
    Details: (one) => h("span.text.mono.quiet", {}, Object.entries(one.fields).map((pair) => pair.join("=")).join(" ")),
  };
  async function load() {
    const { entries } = await get(`${path}/logs`, {}, view.signal);
    fill(list, table(columns, entries.slice(-SHOWN_ENTRIES).reverse(), "Nothing has happened yet."));
  }
  live(view, load, 3000);
  return card("Log", list);
}
