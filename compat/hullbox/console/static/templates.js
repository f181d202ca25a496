// Templates, their builds and the builds' logs.

import { call, get, live } from "./api.js";
import { ask, badge, button, card, chips, duration, fill, gap, h, hash, heading, link, mib, pager, table, when } from "./dom.js";

const PAGE = 100;
const LINES_AT_ONCE = 5000;

const status = (build) => build && badge(build.snapshot ? "snapshot" : build.status);
const size = (build) => build && `${build.vcpus} vCPUs, ${mib(build.memory_mib)}`;

export function templates(view) {
  const [list, builtIn] = [h("div"), h("div.body")];
  const cursors = [null];
  const columns = {
    Template: (one) => link(one.name ?? one.id, "templates", one.id),
    "Last build": (one) => status(one.builds[0]),
    Tags: (one) => h("span.text", {}, chips(one.tags.slice(0, 10))),
    Size: (one) => size(one.builds[0]),
    Starts: (one) => one.spawn_count,
    Id: (one) => h("code.quiet", {}, one.id),
    Created: (one) => when(one.created_at),
  };
  async function load() {
    const page = await get("templates", { limit: PAGE, after: cursors.at(-1) }, view.signal);
    const none = ["None yet. Build one with an E2B SDK, or with ", h("code", {}, "hullbox templates build"), "."];
    fill(list, table(columns, page.templates, none), pager(cursors, page.next, refresh));
    fill(builtIn, chips(page.built_in));
  }
  const refresh = live(view, load, 3000);
  return [heading("Templates"), card("Templates and snapshots", list), card("Built in", builtIn)];
}

export function template(view, id, wantedBuild) {
  const path = `templates/${encodeURIComponent(id)}`;
  const [title, builds, output] = [h("span", {}, id), h("div"), h("pre", { tabindex: 0, "aria-label": "Build log" })];
  let [shownBuild, offset] = [null, 0];

  async function readLog(build) {
    if (shownBuild !== build.id) [shownBuild, offset, output.textContent] = [build.id, 0, ""];
    for (let lines; (lines = (await get(`${path}/builds/${build.id}`, { offset, limit: LINES_AT_ONCE }, view.signal)).log).length; ) {
      const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
      offset += lines.length;
      output.append(...lines.map((line) => h(`div.${line.level}`, {}, h("span.quiet", {}, `${new Date(line.at).toLocaleTimeString()}  `), line.message)));
      if (isAtEnd) output.scrollTop = output.scrollHeight;
    }
  }

  async function load() {
    const found = await get(path, {}, view.signal);
    const chosen = found.builds.find((one) => one.id === wantedBuild) ?? found.builds[0];
    const columns = {
      Build: (one) => h(one === chosen ? "strong.mono" : "span.mono", {}, link(one.id, "templates", id, one.id)),
      Status: status,
      Tags: (one) => h("span.text", {}, chips(one.tags)),
      Size: size,
      Started: (one) => when(one.created_at),
      Took: (one) => one.finished_at && duration((new Date(one.finished_at) - new Date(one.created_at)) / 1000),
    };
    title.textContent = found.name ?? found.id;
    fill(builds, table(columns, found.builds, "It has no build."));
    if (chosen) await readLog(chosen);
  }

  async function remove() {
    if (!(await ask("Delete this template?", h("div", {}, "All of its builds and tags go. Its sandboxes run on."), "Delete"))) return;
    await call("DELETE", path);
    location.hash = hash("templates");
  }

  live(view, load, 1500);
  return [heading(title, gap(), !view.isViewer && button("Delete", remove, { kind: "danger" })), card("Builds", builds), card("Log", output)];
}
