// Shows a terminal with xterm.js, and gives it the console's keys.

const THEME = { background: "#0b0f12", foreground: "#e4eaee", cursor: "#2dd4bf", selectionBackground: "#2dd4bf55" };
const HYPERLINK_SEQUENCE = 8;
// This cancels any unfinished escape sequence, and then resets the terminal.
const RESET = "\x18\x1bc";
const GAP_NOTE = "\x18\r\n\x1b[7m[Some output was skipped]\x1b[m\r\n";
const REDRAW_MS = 300;
// These go by the Latin letter of a key, whatever the keyboard's layout.
const KEY_CODE_C = 67;
const KEY_CODE_V = 86;
const IS_MAC = navigator.platform.startsWith("Mac");

const encoder = new TextEncoder();

/** xterm.js reports its answers to a program's queries as input. They begin with Escape, and no user causes them. */
function isTyped(text) {
  return (
    !text.startsWith("\x1b") || [KeyboardEvent, MouseEvent, ClipboardEvent].some((kind) => window.event instanceof kind)
  );
}

/** Loads xterm.js, which is large, and returns a function that makes a `Screen` in an element. */
export async function loadScreen() {
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    import("../vendor/xterm.js"),
    import("../vendor/xterm-fit.js"),
  ]);
  return (element) => {
    const fontFamily = getComputedStyle(element).getPropertyValue("--mono");
    const terminal = new Terminal({
      theme: THEME,
      fontFamily,
      fontSize: 13,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
    });
    return new Screen(element, terminal, new FitAddon());
  };
}

class Screen {
  /** This is called with the bytes, and with whether the user has caused them. */
  onInput = () => {};
  onResize = () => {};

  #terminal;
  #resizing;
  #unparsedReplays = 0;
  #isReplaying = false;
  #isRedrawing = false;

  constructor(element, terminal, fit) {
    this.#terminal = terminal;
    terminal.loadAddon(fit);
    terminal.open(element);
    fit.fit();
    this.#resizing = new ResizeObserver(() => fit.fit());
    this.#resizing.observe(element);
    // A guest's escape codes may mark text as a link. It stays text.
    terminal.parser.registerOscHandler(HYPERLINK_SEQUENCE, () => true);
    terminal.attachCustomKeyEventHandler((event) => this.#isForShell(event));
    terminal.onData((text) => this.#report(text));
    terminal.onBinary((text) =>
      this.onInput(
        Uint8Array.from(text, (character) => character.charCodeAt(0)),
        true,
      ),
    );
    terminal.onResize(() => this.onResize());
    // Another browser tab may have given the shell its own size.
    terminal.textarea.addEventListener("focus", () => this.onResize());
  }

  get size() {
    return { columns: this.#terminal.cols, rows: this.#terminal.rows + (this.#isRedrawing ? 1 : 0) };
  }

  focus() {
    this.#terminal.focus();
  }

  /** Acts as a key does. `arrow` is the last letter of an arrow key's sequence. */
  press({ text, arrow }) {
    this.#terminal.input(text ?? `\x1b${this.#terminal.modes.applicationCursorKeysMode ? "O" : "["}${arrow}`);
  }

  /** Resolves once the output has been processed. The queries in a replay get no answer, since nobody waits for one. */
  async write(data, { isReplay = false } = {}) {
    this.#unparsedReplays += Number(isReplay);
    await new Promise((resolve) =>
      this.#terminal.write(data, () => resolve((this.#unparsedReplays -= Number(isReplay)))),
    );
  }

  startReplay() {
    this.#isReplaying = true;
    this.write(RESET, { isReplay: true });
  }

  /** A replay that `isPartial` lacks its start. A full-screen program may also have drawn for another size. */
  async finishReplay({ isPartial }) {
    if (!this.#isReplaying) return;
    this.#isReplaying = false;
    await this.write("");
    if (isPartial || this.#terminal.buffer.active.type === "alternate") this.#askForRedraw();
  }

  noteGap() {
    this.write(GAP_NOTE);
    this.#askForRedraw();
  }

  dispose() {
    this.#resizing.disconnect();
    this.#terminal.dispose();
  }

  /** Reports another size for a moment. Programs draw their whole screen anew only when the size has changed. */
  #askForRedraw() {
    const setRedrawing = (isRedrawing) => {
      this.#isRedrawing = isRedrawing;
      this.onResize();
    };
    setRedrawing(true);
    setTimeout(setRedrawing, REDRAW_MS, false);
  }

  #report(text) {
    if (isTyped(text) || this.#unparsedReplays === 0) this.onInput(encoder.encode(text), isTyped(text));
  }

  #isForShell(event) {
    if (event.key === "F6") return false;
    if (IS_MAC || !event.ctrlKey || event.altKey || event.metaKey) return true;
    if (event.keyCode === KEY_CODE_V) return false; // The browser pastes.
    if (event.keyCode !== KEY_CODE_C || !(event.shiftKey || this.#terminal.hasSelection())) return true;
    if (event.type === "keydown") {
      event.preventDefault();
      document.execCommand("copy");
      this.#terminal.clearSelection(); // The next Ctrl+C interrupts.
    }
    return false;
  }
}
