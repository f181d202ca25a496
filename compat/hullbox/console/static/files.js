// The file browser. A file is shown as text or saved, and is never opened as a page.

import { call, get, request } from "./api.js";
import { ask, button, bytes, card, fill, h, link, notify, report, table, when } from "./dom.js";

const PREVIEW_BYTES = 256 * 1024;
const SHOWN_ENTRIES = 2000;

const nameOf = (entry) => entry.path.split("/").at(-1);

export function files(view, { id, path }, place = ".") {
  const [trail, tools, content] = [h("span.mono"), h("div.row"), h("div")];
  const to = (text, target) => link(text, "sandboxes", id, "files", target);

  async function download(entry) {
    const isDirectory = entry.type === "directory";
    const reply = await request("GET", `${path}/${isDirectory ? "archive" : "files"}`, { query: { path: entry.path } });
    const url = URL.createObjectURL(new Blob([await reply.blob()], { type: "application/octet-stream" }));
    h("a", { href: url, download: nameOf(entry) + (isDirectory ? ".tar" : "") }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60000);
  }

  async function remove(entry) {
    if (!(await ask("Delete this?", h("code", {}, entry.path), "Delete"))) return;
    await call("DELETE", `${path}/files`, { query: { path: entry.path } });
    await load();
  }

  async function upload(directory, chosen) {
    for (const file of chosen) {
      const isTaken = directory.entries.some((entry) => nameOf(entry) === file.name);
      if (isTaken && !(await ask("Replace this file?", h("code", {}, file.name), "Replace"))) continue;
      await call("PUT", `${path}/files`, { query: { path: `${directory.path}/${file.name}` }, body: file });
      notify(`Uploaded ${file.name}`);
    }
    await load();
  }

  async function preview(entry) {
    const reader = (await request("GET", `${path}/files`, { query: { path: entry.path }, signal: view.signal })).body.getReader();
    const [decoder, parts] = [new TextDecoder(), []];
    let count = 0;
    for (let part; count <= PREVIEW_BYTES && !(part = await reader.read()).done; count += part.value.length) {
      parts.push(decoder.decode(part.value.subarray(0, PREVIEW_BYTES - count), { stream: true }));
    }
    reader.cancel();
    if (!count || parts.some((part) => part.includes("\0"))) return h("p.empty", {}, count ? "This is not text." : "This file is empty.");
    return [h("pre", { tabindex: 0 }, parts), count > PREVIEW_BYTES && h("p.empty", {}, `That is its first ${bytes(PREVIEW_BYTES)}.`)];
  }

  function listing(directory) {
    const isDirectory = (entry) => entry.type === "directory";
    const entries = directory.entries.toSorted((a, b) => isDirectory(b) - isDirectory(a) || nameOf(a).localeCompare(nameOf(b)));
    const action = (verb, work, entry, kind) => button(verb, () => work(entry), { kind, key: verb + entry.path, name: `${verb} ${nameOf(entry)}` });
    const columns = {
      Name: (one) => h("span.text.mono", {}, to(nameOf(one) + (isDirectory(one) ? "/" : ""), one.path), one.link_target && h("span.quiet", {}, ` → ${one.link_target}`)),
      Size: (one) => (isDirectory(one) ? "" : bytes(one.size_bytes)),
      Owner: (one) => one.owner,
      Mode: (one) => h("code", {}, one.mode.toString(8)),
      Changed: (one) => when(one.modified_at),
      "": (one) => h("div.row", { style: "flex-wrap: nowrap; justify-content: end" }, one.type !== "other" && action("Download", download, one), action("Delete", remove, one, "danger")),
    };
    const surplus = entries.length > SHOWN_ENTRIES && h("p.empty", {}, `${entries.length - SHOWN_ENTRIES} more are not shown.`);
    return [table(columns, entries.slice(0, SHOWN_ENTRIES), "This directory is empty."), surplus];
  }

  async function load() {
    const entry = await get(`${path}/entries`, { path: place }, view.signal);
    const names = entry.path.split("/").filter(Boolean);
    fill(trail, to("/", "/"), names.map((name, number) => [number > 0 && "/", to(name, `/${names.slice(0, number + 1).join("/")}`)]));
    if (entry.type === "directory") {
      const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => upload(entry, picker.files).catch(report) });
      fill(tools, picker, button("Refresh", load), button("Upload", () => picker.click()));
      fill(content, listing(entry));
    } else {
      fill(tools, button("Download", () => download(entry)));
      fill(content, await preview(entry));
    }
  }

  const start = () => content.hasChildNodes() || load().then(() => view.complain(null), view.complain);
  addEventListener("lifecycle", start, { signal: view.signal }); // It may have been at rest.
  start();
  return card(trail, content, tools);
}
