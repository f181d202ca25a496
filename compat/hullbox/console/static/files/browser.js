// Browses the files of a sandbox or a volume. A file is shown as text or saved, and is never opened as a page.

import { useLive } from "../api/live.js";
import { readText, saveAs } from "../api/requests.js";
import { Button, CopyButton } from "../ui/buttons.js";
import { confirm } from "../ui/dialogs.js";
import { Ago, bytes, number } from "../ui/format.js";
import { Icon } from "../ui/icons.js";
import { Card, Empty, Loaded, Output } from "../ui/layout.js";
import { report } from "../ui/notices.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html, useMemo, useRef, useState } from "../ui/view.js";
import { baseName, upload, UploadsCard } from "./uploads.js";

const PREVIEW_BYTES = 256 * 1024;
const SHOWN_ENTRIES = 1000;

const isDirectory = (entry) => entry.type === "directory";
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

async function download(place, entry) {
  if (isDirectory(entry)) return saveAs(await place.readArchive(entry.path), `${baseName(entry.path)}.tar`);
  return saveAs(await place.read(entry.path), baseName(entry.path));
}

function deleteEntry(place, entry) {
  const hasContents = isDirectory(entry) && !entry.link_target;
  const text = html`<code>${entry.path}</code>${hasContents ? " and all that is in it" : ""} will be gone for good.`;
  return confirm({ title: "Delete this?", text, verb: "Delete", run: () => place.remove(entry.path) });
}

function columnsFor(place) {
  const name = (entry) => html`
    <span class="quiet"><${Icon} name=${isDirectory(entry) ? "folder" : "file"} /></span>${" "}
    <a href=${place.hrefOf(entry.path)}>${baseName(entry.path)}${isDirectory(entry) && "/"}</a>
    ${entry.link_target && html`<span class="quiet"> → ${entry.link_target}</span>`}
  `;
  function buttons(entry) {
    if (entry.isAmbiguous) return html`<span class="quiet">Several files show as this name</span>`;
    const canDownload = entry.type === "file" || (isDirectory(entry) && place.hasArchives);
    return html`
      ${canDownload && html`
        <${Button} label="Download ${baseName(entry.path)}" run=${() => download(place, entry)}>Download<//>
      `}
      <${Button} kind="danger" label="Delete ${baseName(entry.path)}" run=${() => deleteEntry(place, entry)}>Delete<//>
    `;
  }
  return [
    { title: "Name", kind: "text mono", sort: (entry) => baseName(entry.path), cell: name },
    {
      title: "Size",
      sort: (entry) => entry.size_bytes,
      cell: (entry) => !isDirectory(entry) && bytes(entry.size_bytes),
    },
    { title: "Owner", cell: (entry) => entry.owner },
    { title: "Mode", kind: "mono", cell: (entry) => entry.mode.toString(8) },
    { title: "Changed", sort: (entry) => entry.modified_at, cell: (entry) => html`<${Ago} at=${entry.modified_at} />` },
    actionsColumn(buttons),
  ];
}

/** Keeps one entry for each path. A byte that is not UTF-8 is listed as "?", so a path can stand for several files. */
function distinct(entries) {
  const byPath = new Map();
  for (const entry of entries) byPath.set(entry.path, { ...entry, isAmbiguous: byPath.has(entry.path) });
  return [...byPath.values()];
}

function Listing({ place, directory, search }) {
  const ordered = useMemo(
    () => distinct(directory.entries).sort((a, b) => isDirectory(b) - isDirectory(a) || compareNames(a.path, b.path)),
    [directory],
  );
  const rows = ordered.filter((entry) => baseName(entry.path).toLowerCase().includes(search.toLowerCase()));
  const surplus = rows.length - SHOWN_ENTRIES;
  return html`
    <${Table}
      label="Directory"
      columns=${columnsFor(place)}
      rows=${rows.slice(0, SHOWN_ENTRIES)}
      keyOf=${(entry) => entry.path}
      identity=${search}
      empty=${search ? "No name matches." : "This directory is empty. Drop files here to upload them."}
    />
    ${surplus > 0 && html`<${Empty}>${number(surplus)} more are not shown. Search to find them.<//>`}
  `;
}

function Preview({ entry }) {
  if (!entry.preview) return html`<${Empty}>This is neither a file nor a directory.<//>`;
  const { text, isCut } = entry.preview;
  if (!text || text.includes("\0")) return html`<${Empty}>${text ? "This is not text." : "This file is empty."}<//>`;
  return html`
    <${Output} label="Content">${text}<//>${isCut && html`<${Empty}>That is its first ${bytes(PREVIEW_BYTES)}.<//>`}
  `;
}

function Trail({ place, path }) {
  const names = path.split("/").filter(Boolean);
  const links = names.map((name, index) => {
    const target = `/${names.slice(0, index + 1).join("/")}`;
    return html`${index > 0 && html`<span class="quiet">/</span>`}<a href=${place.hrefOf(target)}>${name}</a>`;
  });
  return html`
    <nav class="trail mono" aria-label="Path">
      <a href=${place.hrefOf("/")} aria-label="The root">/</a>${links}<${CopyButton} text=${path} what="the path" />
    </nav>
  `;
}

function UploadButton({ onChosen }) {
  const picker = useRef();
  function onChange() {
    onChosen([...picker.current.files]);
    picker.current.value = ""; // Otherwise choosing the same file again would be no change.
  }
  return html`
    <input type="file" multiple hidden ref=${picker} onChange=${onChange} />
    <button type="button" onClick=${() => picker.current.click()}>Upload</button>
  `;
}

function Entry({ place, path }) {
  async function load(signal) {
    const entry = await place.describe(path, signal);
    if (entry.type !== "file") return entry;
    return { ...entry, preview: await readText(await place.read(entry.path, signal), PREVIEW_BYTES) };
  }
  // Each read is an entry of the timeline, so this loads only when the user has done something.
  const live = useLive(load, [], { onlyIf: place.isAwake });
  const [search, setSearch] = useState("");
  const [isDraggedOver, setDraggedOver] = useState(false);
  const entry = live.data;
  const takesFiles = entry && isDirectory(entry);
  const uploadHere = (files) => files.length && upload(place, entry.path, files).catch(report);

  function onDrag(event) {
    event.preventDefault();
    setDraggedOver(event.type === "dragover");
    if (event.type !== "drop") return;
    const hasFolder = [...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (hasFolder) report(new Error("A folder cannot be uploaded here. Drop only files, or use `hullbox cp`."));
    else uploadHere([...event.dataTransfer.files]);
  }

  const tools = html`
    ${takesFiles && html`
      <input
        type="search"
        aria-label="Search"
        placeholder="Search this directory"
        onInput=${(event) => setSearch(event.target.value)}
      />
    `}
    <${Button} run=${() => {}}>Refresh<//>
    ${takesFiles && html`<${UploadButton} onChosen=${uploadHere} />`}
    ${entry?.type === "file" && html`<${Button} run=${() => download(place, entry)}>Download<//>`}
  `;
  const content = () =>
    takesFiles
      ? html`<${Listing} place=${place} directory=${entry} search=${search} />`
      : html`<${Preview} entry=${entry} />`;
  const dropListeners = takesFiles && { onDragOver: onDrag, onDragLeave: onDrag, onDrop: onDrag };
  return html`
    <div class=${isDraggedOver ? "drop-target over" : "drop-target"} ...${dropListeners}>
      <${Card} title="Files" tools=${tools}>
        <${Trail} place=${place} path=${entry?.path ?? (path.startsWith("/") ? path : "/")} />
        <${Loaded} live=${live}>${content}<//>
      <//>
    </div>
  `;
}

export function FileBrowser({ place, path }) {
  return html`<${UploadsCard} place=${place} /><${Entry} key=${path} place=${place} path=${path} />`;
}
