// Starts the console.

import { startSession } from "./api/session.js";
import { App } from "./app/app.js";
import { applyTheme } from "./app/theme.js";
import { html, render } from "./ui/view.js";

applyTheme();
startSession();
render(html`<${App} />`, document.getElementById("app"));
