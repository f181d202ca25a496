// Uploads files, each with its own progress and result. They go on while other pages are shown.

import { errorOf } from "../api/requests.js";
import { act } from "../ui/actions.js";
import { Button } from "../ui/buttons.js";
import { openDialog } from "../ui/dialogs.js";
import { bytes } from "../ui/format.js";
import { Badge, Card } from "../ui/layout.js";
import { notify } from "../ui/notices.js";
import { html, Store, useLayoutEffect } from "../ui/view.js";

const AT_ONCE = 2;
const MOST_FILES = 1000;

/** Each upload's `state` is "waiting", "sending", "uploaded", "failed", "cancelled" or "skipped". */
const uploads = new Store([]);
const shownPlaces = new Set();
let lastId = 0;

const isUnderWay = (upload) => ["waiting", "sending"].includes(upload.state);
export const baseName = (path) => path.split("/").at(-1);

function update(upload, changes) {
  Object.assign(upload, changes);
  uploads.set([...uploads.value]);
}

/** Only XMLHttpRequest reports the progress of a request's body. */
function send(upload) {
  const { url, headers } = upload.place.uploadTarget(upload.path, upload.mayReplace);
  const transfer = new XMLHttpRequest();
  transfer.open("PUT", url);
  for (const [name, value] of Object.entries(headers)) transfer.setRequestHeader(name, value);
  transfer.upload.onprogress = (event) => update(upload, { sentBytes: event.loaded });
  transfer.onloadend = () => {
    const isDone = transfer.status >= 200 && transfer.status < 300;
    const problem = transfer.status
      ? errorOf(transfer.status, transfer.responseText).message
      : "The transfer broke off.";
    if (isDone) update(upload, { state: "uploaded" });
    else if (upload.state === "sending") fail(upload, problem);
    startWaiting();
  };
  update(upload, { state: "sending", transfer });
  transfer.send(upload.file);
}

function fail(upload, problem) {
  update(upload, { state: "failed", problem });
  if (shownPlaces.has(upload.place.id)) return;
  notify(`${upload.file.name} was not uploaded to ${upload.place.title}. ${problem}`, { isFailure: true });
}

function startWaiting() {
  const sending = uploads.value.filter((upload) => upload.state === "sending");
  const waiting = uploads.value.filter((upload) => upload.state === "waiting");
  waiting.slice(0, AT_ONCE - sending.length).forEach(send);
  if (!sending.length && !waiting.length) act(() => {});
}

function cancel(upload) {
  update(upload, { state: "cancelled" });
  upload.transfer?.abort();
}

export function cancelUploads() {
  const underWay = uploads.value.filter(isUnderWay);
  uploads.set([]);
  underWay.forEach(cancel);
}

async function mayReplace(names) {
  const isOne = names.length === 1;
  return openDialog({
    title: isOne ? "Replace this file?" : `Replace these ${names.length} files?`,
    body: html`<ul class="mono">${names.map((name) => html`<li>${name}</li>`)}</ul>`,
    verb: "Replace",
    cancel: isOne ? "Skip it" : "Skip them",
    kind: "danger",
  });
}

/** Uploads into a directory, after asking about the names that it has. The server refuses one that appears later. */
export async function upload(place, directoryPath, files) {
  if (files.length > MOST_FILES) throw new Error(`Choose at most ${MOST_FILES} files at once.`);
  const directory = await place.describe(directoryPath);
  const existing = new Set(directory.entries.map((entry) => baseName(entry.path)));
  const taken = files.map((file) => file.name).filter((name) => existing.has(name));
  const replaces = taken.length > 0 && Boolean(await mayReplace(taken));
  const added = files.map((file) => ({
    id: ++lastId,
    place,
    file,
    directoryPath: directory.path,
    path: `${directory.path.replace(/\/$/, "")}/${file.name}`,
    mayReplace: existing.has(file.name),
    state: existing.has(file.name) && !replaces ? "skipped" : "waiting",
    sentBytes: 0,
  }));
  const isRepeated = (old) =>
    !isUnderWay(old) && added.some((each) => each.place.id === old.place.id && each.path === old.path);
  uploads.set([...uploads.value.filter((old) => !isRepeated(old)), ...added]);
  startWaiting();
}

function Upload({ upload: one }) {
  const { file, state, problem } = one;
  const again = () => upload(one.place, one.directoryPath, [file]);
  const progress = html`
    <progress aria-label="Upload of ${file.name}" max=${file.size || 1} value=${one.sentBytes}></progress>
    <${Button} kind="small" label="Cancel ${file.name}" run=${() => cancel(one)}>Cancel<//>
  `;
  const result = html`
    <${Badge} word=${state} tone=${{ uploaded: "good", failed: "bad" }[state] ?? ""} />
    ${state !== "uploaded" && html`
      <${Button} kind="small" label="Try again with ${file.name}" run=${again}>Try again<//>
    `}
  `;
  return html`
    <li>
      <span class="grow"><code>${file.name}</code> <span class="quiet">${bytes(file.size)}</span></span>
      ${isUnderWay(one) ? progress : result} ${problem && html`<span class="quiet tools">${problem}</span>`}
    </li>
  `;
}

export function UploadsCard({ place }) {
  const own = uploads.use().filter((each) => each.place.id === place.id);
  useLayoutEffect(() => {
    shownPlaces.add(place.id);
    return () => shownPlaces.delete(place.id);
  }, [place.id]);
  if (!own.length) return null;
  const clear = () => uploads.set(uploads.value.filter((each) => isUnderWay(each) || !own.includes(each)));
  return html`
    <${Card}
      title="Uploads"
      tools=${html`<button type="button" class="small" onClick=${clear}>Clear finished</button>`}
    >
      <ul class="items">${own.map((each) => html`<${Upload} key=${each.id} upload=${each} />`)}</ul>
    <//>
  `;
}

addEventListener("beforeunload", (event) => uploads.value.some(isUnderWay) && event.preventDefault());
