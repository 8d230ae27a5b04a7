// What every view is built from. Text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

// Children that are false, null or empty are left out.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const ICONS = {
  menu: "M4 7h16M4 12h16M4 17h10",
  add: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8z",
  down: "M7 10l5 5 5-5",
  done: "M5 13l4 4L19 7",
  more: "M12 5v1M12 11.5v1M12 18v1",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  remove: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  again: "M19 8a8 8 0 1 0 1 5M20 3v5h-5",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  attach: "M18 8v8a6 6 0 0 1-12 0V7a4 4 0 0 1 8 0v9a2 2 0 0 1-4 0V8",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 .01 0",
  file: "M6 3h8l4 4v14H6zM9 12h6M9 16h6",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function iconButton(name, label, onclick) {
  return element("button", { className: `icon ${name}`, type: "button", ariaLabel: label, title: label, onclick },
    icon(name));
}

export function textButton(label, onclick, className = "") {
  return element("button", { className: `plain ${className}`, type: "button", onclick }, label);
}

// The clipboard API exists on loopback but not on a plain-HTTP address across the network.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const field = element("textarea", { value: text });
  document.body.append(field);
  field.select();
  document.execCommand("copy");
  field.remove();
}

export function copyButton(text) {
  const button = iconButton("copy", "Copy", async () => {
    await copy(text);
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

// An open dialog would cover the notice, so it goes there.
function placeNotice() {
  (document.querySelector("dialog[open] .notices") ?? $("notices")).append($("notice"));
}

// Shows one line, and perhaps a button, until the next. No text hides it.
export function notify(text, { isError, label, action } = {}) {
  const act = () => {
    notify("");
    action();
  };
  $("notice").hidden = !text;
  $("notice").className = isError ? "error" : "";
  $("notice").replaceChildren(element("span", {}, text), action ? textButton(label, act) : "",
    iconButton("close", "Dismiss", () => notify("")));
  placeNotice();
}

export function showError(error, offer) {
  notify(error.message, { isError: true, ...offer });
}

export function openDialog(dialog) {
  document.querySelector("dialog[open]")?.close();
  dialog.showModal();
}

for (const node of document.querySelectorAll("[data-icon]")) node.append(icon(node.dataset.icon));
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", placeNotice);
  dialog.onclick = ({ target }) => {
    const isBackdrop = target === dialog && dialog.id !== "editor"; // a stray tap must not discard an edit
    if (isBackdrop || target.closest("[data-closes]")) dialog.close();
  };
}
