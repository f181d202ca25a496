// Elements are built from nodes and strings, never from markup, so no text from a user or a guest can become HTML.

const NOTICE_MS = 8000;

/** `tag` may carry classes, as in "div.row". An attribute that begins with "on" is a listener. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const isSvg = ["svg", "path"].includes(name);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

/** Replaces the content. The keyboard's focus stays on the element with the same `data-key`, or else nearby. */
export function fill(element, ...children) {
  const hadFocus = element.contains(document.activeElement) && element !== document.activeElement;
  const key = hadFocus && document.activeElement.dataset.key;
  const scrolled = element.querySelector(".scroll")?.scrollLeft;
  element.replaceChildren(...present(children));
  if (scrolled) element.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (!hadFocus) return;
  const twin = [...element.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);
  if (!twin) element.tabIndex = -1;
  (twin ?? element).focus({ preventScroll: true });
}

export function notify(text, isFailure = false) {
  const notice = h(isFailure ? "div.failure" : "div", {}, text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

export function report(error) {
  if (error.name !== "AbortError") notify(error.message, true);
}

/** It keeps the focus while its work runs, which a disabled button would lose. */
export function button(label, work, { kind, key = label, name } = {}) {
  const element = h(kind ? `button.${kind}` : "button", { type: "button", "data-key": key, "aria-label": name }, label);
  element.addEventListener("click", async () => {
    if (element.ariaDisabled) return;
    element.ariaDisabled = "true";
    await Promise.resolve().then(work).catch(report);
    element.ariaDisabled = null;
  });
  return element;
}

export function link(text, ...path) {
  return h("a", { href: hash(...path), "data-key": hash(...path) }, text);
}

export function hash(...path) {
  return `#/${path.map(encodeURIComponent).join("/")}`;
}

/** Resolves to whether it was confirmed. */
export function ask(title, body, verb, kind = "danger") {
  const cancel = h("button", { type: "button", autofocus: kind === "danger", onclick: () => dialog.close() }, "Cancel");
  const choices = h("div.row", {}, cancel, h(`button.${kind}`, { value: "yes" }, verb));
  const form = h("form.stack", { method: "dialog" }, h("h2", {}, title), body, choices);
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

export function table(columns, rows, whenEmpty) {
  if (!rows.length) return h("p.empty", {}, whenEmpty);
  const heads = Object.keys(columns).map((name) => h("th", { scope: "col" }, name || h("span.unseen", {}, "Actions")));
  const lines = rows.map((row) => h("tr", {}, Object.values(columns).map((cell) => h("td", {}, cell(row)))));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines)));
}

/** `cursors` holds the way to the page that is shown. */
export function pager(cursors, next, refresh) {
  const turn = (label, step) => button(label, () => (step(), refresh()));
  const turns = [cursors.length > 1 && turn("Newer", () => cursors.pop()), next && turn("Older", () => cursors.push(next))];
  return turns.some(Boolean) && h("div.row", { style: "padding: 12px 16px" }, turns);
}

export const heading = (title, ...rest) => h("div.row", {}, h("h1", { tabindex: -1 }, title), rest);
export const gap = () => h("span.grow");
export const card = (title, body, ...tools) => h("section.card", {}, h("header", {}, h("h2.grow", {}, title), tools), body);
export const badge = (word) => h(`span.badge.${word.replace(/[^a-z]/g, "")}`, {}, word);
export const text = (value) => h("span.text", {}, value);
export const chips = (texts) => texts.map((one) => h("span.chip", { title: one }, one));
export const facts = (pairs) => h("dl", {}, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const scaled = count / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

export const mib = (count) => bytes(count * 2 ** 20);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([least]) => seconds >= 2 * least) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export function when(moment) {
  const ahead = (new Date(moment) - Date.now()) / 1000;
  const words = ahead > 1 ? `in ${duration(ahead)}` : `${duration(Math.max(-ahead, 0))} ago`;
  return h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, words);
}

export const clock = (moment) => h("time.quiet", { datetime: moment }, new Date(moment).toLocaleString());
