// Shows a sandbox's files, beginning in its user's home directory.

import { html } from "../ui/view.js";
import { FileBrowser } from "./browser.js";
import { sandboxFiles } from "./places.js";

export function FilesTab({ sandbox, rest: [path] }) {
  return html`<${FileBrowser} place=${sandboxFiles(sandbox)} path=${path || "."} />`;
}
