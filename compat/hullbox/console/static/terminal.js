// A shell in a sandbox. It ends when its tab is left.

import { call, events } from "./api.js";
import { button, card, h } from "./dom.js";

const SIGHUP = 1;
const THEME = { background: "#0b0f12", foreground: "#e4eaee", cursor: "#2dd4bf", selectionBackground: "#2dd4bf55" };

export function terminal(view, { path }) {
  const screen = h("div");
  let running = new AbortController();
  function start() {
    running.abort();
    running = new AbortController();
    view.complain(null);
    attach(screen, path, AbortSignal.any([view.signal, running.signal]), leave).catch(view.complain);
  }
  const leave = () => document.querySelector(".tabs [aria-current]").focus();
  start();
  return card("Terminal", h("div.screen", {}, screen), h("span.quiet", {}, "F6 leaves the terminal"), button("New shell", start));
}

async function attach(screen, path, signal, leave) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([import("./vendor/xterm.js"), import("./vendor/xterm-fit.js")]);
  if (signal.aborted) return;
  const fontFamily = getComputedStyle(screen).getPropertyValue("--mono");
  // A guest's escape codes may mark text as a link. It stays text.
  const terminal = new Terminal({ theme: THEME, fontFamily, fontSize: 13, scrollback: 5000, linkHandler: { activate() {} } });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  const resizing = new ResizeObserver(() => fit.fit());
  resizing.observe(screen);
  signal.addEventListener("abort", () => (resizing.disconnect(), terminal.dispose()));
  terminal.attachCustomKeyEventHandler((event) => event.key !== "F6" || (event.preventDefault(), leave(), false));

  const size = () => ({ columns: terminal.cols, rows: terminal.rows });
  const { id } = await call("POST", `${path}/commands`, { json: { command: "exec bash -l", terminal: size() } });
  const post = (verb, options) => call("POST", `${path}/commands/${id}/${verb}`, options).catch(() => {});
  const hangUp = () => post("signal", { json: { signal: SIGHUP }, keepalive: true });
  if (signal.aborted) return hangUp();
  signal.addEventListener("abort", hangUp);
  addEventListener("pagehide", hangUp, { signal });

  // One request at a time keeps the keys in order.
  let [typed, isSending] = ["", false];
  terminal.onData(async (data) => {
    typed += data;
    if (isSending) return;
    for (isSending = true; typed; ) {
      const body = typed;
      typed = "";
      await post("input", { body });
    }
    isSending = false;
  });
  terminal.onResize(() => post("resize", { json: size() }));
  terminal.focus();

  for await (const { name, data } of events(`${path}/commands/${id}/events`, { encoding: "base64" }, signal)) {
    if (name === "exit") return terminal.write(`\r\n[The shell ended with status ${data.code}]`);
    if (name !== "stdout") continue;
    await new Promise((done) => terminal.write(Uint8Array.from(atob(data.data), (one) => one.charCodeAt(0)), done));
  }
}
