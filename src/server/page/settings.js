// The settings, in localStorage, and the dialog that changes them.
import { $, element, notify, openDialog } from "./dom.js";

const KEY = "wyrm.1.settings";
const form = $("settings").querySelector("form");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function loadLocal(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

// A value that is empty removes the key.
export function storeLocal(key, value) {
  try {
    if (value) localStorage.setItem(key, JSON.stringify(value));
    else localStorage.removeItem(key);
  } catch {
    notify("The browser's storage is full or turned off, so settings and drafts are not saved.", { isError: true });
  }
}

export const settings = { ...loadLocal(KEY) };

// Another tab may have stored its own changes, such as the key.
export function changeSettings(changes) {
  storeLocal(KEY, Object.assign(settings, loadLocal(KEY), changes));
}

function applyTheme() {
  document.documentElement.dataset.theme = settings.theme || (systemIsDark.matches ? "dark" : "light");
  $("bar-colour").content = getComputedStyle(document.body).backgroundColor;
}

// The server prints a link that ends in #key=..., which must not stay in the address bar.
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  changeSettings({ key });
  history.replaceState(null, "", location.pathname + location.search);
}

const otherPrompts = (name) => (settings.prompts ?? []).filter((prompt) => prompt.name !== name);
const savedPrompt = () => settings.prompts?.find(({ text }) => text === form.system.value);

function showPrompts() {
  const options = otherPrompts().map(({ name, text }) => element("option", { value: text }, name));
  const isUnsaved = form.system.value && !savedPrompt();
  if (isUnsaved) options.push(element("option", { value: form.system.value }, "Not saved"));
  $("prompts").replaceChildren(element("option", { value: "" }, "None"), ...options);
  $("prompts").value = form.system.value;
  $("save-prompt").hidden = !isUnsaved;
  $("delete-prompt").hidden = !savedPrompt();
}

// The system prompt is the chat's own, and new chats start with the last one chosen.
export function openSettings(system, onSystem) {
  for (const field of form.querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
  form.system.value = system;
  form.oninput = ({ target }) => {
    const field = target === $("prompts") ? Object.assign(form.system, { value: target.value }) : target;
    changeSettings({ [field.name]: field.value });
    applyTheme();
    if (field !== form.system) return;
    onSystem(field.value);
    showPrompts();
  };
  showPrompts();
  openDialog($("settings"));
}

$("save-prompt").onclick = () => {
  const text = form.system.value;
  const name = prompt("A name for this prompt", text.slice(0, 30))?.trim();
  if (!name || (settings.prompts?.some((one) => one.name === name) && !confirm(`Replace “${name}”?`))) return;
  changeSettings({ prompts: [...otherPrompts(name), { name, text }] });
  showPrompts();
};
$("delete-prompt").onclick = () => {
  changeSettings({ prompts: otherPrompts(savedPrompt().name) });
  showPrompts();
};
addEventListener("storage", ({ key }) => {
  if (key !== KEY) return;
  Object.assign(settings, loadLocal(KEY));
  applyTheme();
});
systemIsDark.onchange = applyTheme;
applyTheme();
