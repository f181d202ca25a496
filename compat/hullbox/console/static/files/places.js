// Gives the file browser one way to reach the files of a sandbox and those of a volume.
//
// A place has a `title`, `hrefOf(path)`, and the methods below. An entry has the fields of the native API.

import { call, get, path as encoded, request, sessionHeaders, withQuery } from "../api/requests.js";
import { isStillRunning, nameOf, routeOf } from "../sandbox/common.js";
import { href } from "../ui/layout.js";

export function sandboxFiles(sandbox) {
  // An upload that waits for its turn belongs to the team in which it was begun.
  const headers = sessionHeaders();
  const files = routeOf(sandbox, "/files");
  return {
    id: sandbox.id,
    title: nameOf(sandbox),
    hasArchives: true,
    isAwake: (signal) => isStillRunning(sandbox, signal),
    hrefOf: (path) => href("sandboxes", sandbox.id, "files", path),
    describe: (path, signal) => get(routeOf(sandbox, "/entries"), { path }, signal),
    read: (path, signal) => request("GET", files, { query: { path }, signal }),
    readArchive: (path) => request("GET", routeOf(sandbox, "/archive"), { query: { path } }),
    remove: (path) => call("DELETE", files, { query: { path } }),
    uploadTarget: (path, mayReplace) => ({
      url: withQuery(files, { path }),
      headers: mayReplace ? headers : { ...headers, "If-None-Match": "*" },
    }),
  };
}

function entryOf({ path, type, target, size, mode, uid, mtime }) {
  const known = ["file", "directory"].includes(type);
  return {
    path,
    type: known ? type : "other",
    link_target: target,
    size_bytes: size,
    mode,
    owner: uid,
    modified_at: mtime,
  };
}

export function volumeFiles({ volumeID: id, name, token }) {
  const headers = { Authorization: `Bearer ${token}` };
  const route = (last) => encoded`/volumecontent/${id}/${last}`;
  async function describe(path, signal) {
    const entry = entryOf(await call("GET", route("path"), { query: { path }, headers, signal }));
    const children =
      entry.type === "directory" ? await call("GET", route("dir"), { query: { path }, headers, signal }) : [];
    return { ...entry, entries: children.map(entryOf) };
  }
  return {
    id,
    title: name,
    hrefOf: (path) => href("volumes", id, path),
    describe,
    read: (path, signal) => request("GET", route("file"), { query: { path }, headers, signal }),
    remove: (path) => call("DELETE", route("path"), { query: { path }, headers }),
    uploadTarget: (path, mayReplace) => ({ url: withQuery(route("file"), { path, force: mayReplace }), headers }),
  };
}
