// Keeps a screen attached to a shell, through drops of the network, restarts of the server and pauses of the sandbox.

import { openSocket } from "../api/requests.js";
import { InputQueue } from "./input.js";

// The server sends a ping every 2 s.
const SILENCE_MS = 7000;
const RETRY_MS = [100, 500, 1000, 2000];
const SLOW_INPUT_MS = 1500;
// After a longer drop the screen is drawn anew, and the user decides about what they have typed.
const SHORT_DROP_MS = 30_000;
// An open connection keeps a sandbox from becoming idle.
const UNATTENDED_MS = 10 * 60 * 1000;
const ATTENTION_EVENTS = ["pointermove", "pointerdown", "keydown", "focus"];
const ACK_BYTES = 32 * 1024;

export class TerminalConnection {
  /** This is "connecting", "attached", "reconnecting", "resting" while nobody is there, or "ended". */
  state = "connecting";
  /** This says why it has ended, or why the server last interrupted it. */
  reason = null;
  isInputSlow = false;

  #route;
  #screen;
  #onChange;
  #closing = new AbortController();
  #socket = null;
  #id;
  #position;
  #isSandboxRunning = true;
  #wasInterrupted = false;
  #lacksStart = false;
  #failures = 0;
  #timer;
  #slowInputTimer;
  #heardAt = Date.now();
  #activeAt = Date.now();
  #inputWaitsSince = 0;

  /** A shell that `isNew` has no earlier output, so its first queries are answered. */
  constructor(route, screen, { isNew, onChange }) {
    const left = JSON.parse(sessionStorage.getItem(route)) ?? {};
    this.input = new InputQueue(left.owedBytes);
    this.#id = left.id;
    this.#route = route;
    this.#screen = screen;
    this.#onChange = onChange;
    this.#position = isNew ? "0" : null;
    screen.onInput = (bytes, isTyped) => this.#addInput(bytes, isTyped);
    screen.onResize = () => this.#sendSize();
    const options = { capture: true, signal: this.#closing.signal };
    for (const name of ATTENTION_EVENTS) addEventListener(name, () => this.#noteAttention(), options);
    addEventListener("pagehide", () => this.#remember(), options);
    this.#connect();
  }

  /** Leaves the shell running. */
  close() {
    this.#remember();
    this.#closing.abort();
    this.#disconnect();
    clearTimeout(this.#slowInputTimer);
  }

  setSandboxRunning(isRunning) {
    const hasWoken = isRunning && !this.#isSandboxRunning;
    this.#isSandboxRunning = isRunning;
    if (hasWoken && this.state === "reconnecting") this.#connect();
  }

  resumeInput(choice) {
    this.input.resume(choice);
    this.#noteInputProgress();
    this.#onChange();
  }

  #setState(state, reason = null) {
    Object.assign(this, { state, reason });
    this.#onChange();
  }

  /** Stores what the next connection from this browser tab needs. The input may be a password, and is left out. */
  #remember() {
    if (this.state === "ended") sessionStorage.removeItem(this.#route);
    else sessionStorage.setItem(this.#route, JSON.stringify({ id: this.#id, owedBytes: this.input.owedBytes }));
  }

  #after(ms, work) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(work, ms);
  }

  #connect() {
    this.#disconnect();
    if (!this.#isSandboxRunning) {
      this.#wasInterrupted = true;
      return;
    }
    // The sandbox may have been rolled back meanwhile, so that its output no longer continues what is shown.
    if (this.#wasInterrupted || Date.now() - this.#heardAt > SHORT_DROP_MS) this.#position = null;
    const socket = openSocket(this.#route, { after: this.#position, replaces: this.#id });
    const output = { socket, shownBytes: 0, acknowledgedBytes: 0 };
    socket.onclose = () => this.#reconnect();
    socket.onmessage = (message) => {
      this.#after(SILENCE_MS, () => this.#reconnect());
      this.#handle(JSON.parse(message.data), output);
    };
    this.#socket = socket;
    this.#after(SILENCE_MS, () => this.#reconnect());
  }

  #disconnect() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = null;
  }

  #reconnect(reason) {
    this.#disconnect();
    this.#setState("reconnecting", reason);
    this.#after(RETRY_MS[this.#failures++] ?? RETRY_MS.at(-1), () => this.#connect());
  }

  #end(reason) {
    this.#disconnect();
    this.#setState("ended", reason);
  }

  #noteAttention() {
    this.#activeAt = Date.now();
    if (this.state !== "resting") return;
    this.#setState("reconnecting");
    this.#connect();
  }

  #handle({ id, event, data }, output) {
    if (event === "attached") this.#begin(data);
    if (this.state === "attached") this.#heardAt = Date.now();
    this.#position = id ?? this.#position;
    switch (event) {
      case "replay":
      case "stdout":
        return this.#show(data.data, event === "replay", output);
      case "gap":
        // Without an id, the gap is before a replay.
        return id ? this.#screen.noteGap() : (this.#lacksStart = true);
      case "position":
        return this.#screen.finishReplay({ isPartial: this.#lacksStart });
      case "written":
        this.input.confirm(data.bytes);
        return this.#noteInputProgress();
      case "exit":
        return this.#end(`The shell ended with status ${data.code}.`);
      case "interrupted":
        this.#wasInterrupted = true;
        return data.code === "not_found" ? this.#end("This shell no longer exists.") : this.#reconnect(data.message);
      case "ping":
        this.#failures = 0;
        return this.#restIfUnattended();
    }
  }

  #begin({ connection, previous_written_bytes: writtenBytes }) {
    const isLate = this.#wasInterrupted || Date.now() - this.#inputWaitsSince > SHORT_DROP_MS;
    this.input.reattach(writtenBytes, { isLate });
    this.#id = connection;
    this.#wasInterrupted = false;
    this.#lacksStart = false;
    if (this.#position === null) this.#screen.startReplay();
    this.#setState("attached");
    this.#sendSize();
    this.#noteInputProgress();
  }

  #restIfUnattended() {
    if (Date.now() - this.#activeAt < UNATTENDED_MS || !this.input.isEmpty) return;
    this.#disconnect();
    this.#setState("resting");
  }

  async #show(base64, isReplay, output) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    this.#activeAt = Date.now();
    await this.#screen.write(bytes, { isReplay });
    output.shownBytes += bytes.length;
    if (output.socket !== this.#socket || output.shownBytes - output.acknowledgedBytes < ACK_BYTES) return;
    output.acknowledgedBytes = output.shownBytes;
    output.socket.send(JSON.stringify({ type: "ack", bytes: output.shownBytes }));
  }

  #sendSize() {
    if (this.state === "attached") this.#socket?.send(JSON.stringify({ type: "resize", ...this.#screen.size }));
  }

  #addInput(bytes, isTyped) {
    const canSend = this.state === "attached" && !this.input.stop;
    // The screen's own answers to a program are of no use later.
    if (this.state === "ended" || !(isTyped || canSend)) return;
    const wasEmpty = this.input.isEmpty;
    this.input.add(bytes);
    if (wasEmpty) this.#noteInputProgress();
    else this.#sendInput();
    if (this.input.stop) this.#onChange();
  }

  /** Starts anew to time how long the input waits, and sends what there is room for. */
  #noteInputProgress() {
    const setSlow = (isSlow) => isSlow !== this.isInputSlow && ((this.isInputSlow = isSlow), this.#onChange());
    this.#inputWaitsSince = Date.now();
    clearTimeout(this.#slowInputTimer);
    setSlow(false);
    if (!this.input.isEmpty) this.#slowInputTimer = setTimeout(setSlow, SLOW_INPUT_MS, true);
    this.#sendInput();
  }

  #sendInput() {
    if (this.state !== "attached" || this.#socket?.readyState !== WebSocket.OPEN) return;
    const bytes = this.input.take();
    if (bytes.length > 0) this.#socket.send(bytes);
  }
}
