// The server's models: which one answers, and the dialog that chooses, downloads and deletes them.
import { api, apiJson, apiLines, failure } from "./api.js";
import { imagesOf } from "./attachments.js";
import { $, element, iconButton, notify, openDialog, showError } from "./dom.js";
import { changeSettings, settings } from "./settings.js";

const RETRY_MS = 2000;
const TAGS = { vision: "images", thinking: "reasoning", embedding: "for searching", rerank: "for ranking" };

let server = null; // its /props, while it answers
let installed = [];
let wanted; // the open chat's model, which may be gone
let download = null; // the AbortController of the pull under way
let retry;
let changed = () => {};

const canChat = (model) => model.capabilities.includes("completion");
const canManage = () => server?.role === "router" && server.is_owner;
const size = (bytes) => (bytes < 2 ** 30 ? `${Math.ceil(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

export function chosenModel() {
  const usable = installed.filter(canChat);
  const named = (name) => usable.find(({ id }) => id === name);
  return named(wanted) ?? named(settings.model) ?? usable.find(({ status }) => status.value === "loaded") ?? usable[0];
}

// `listener(name)` gets a name only if the user has chosen it.
export function onModelChange(listener) {
  changed = listener;
}

// Whether there is a model that can read this message. If not, it says so.
export function checkModel(message) {
  const model = chosenModel();
  if (model && (!imagesOf(message).length || model.capabilities.includes("vision"))) return true;
  const problem = model ? `${model.id} cannot read images.`
    : server ? "No model for chat is installed." : $("device").textContent;
  showError({ message: problem }, { label: "Models", action: openModels });
  return false;
}

async function showChosen() {
  const model = chosenModel();
  $("model").textContent = model?.id ?? "wyrm";
  changed();
  if (!server) return;
  const props = model && (await apiJson(`props?${new URLSearchParams({ model: model.id })}`).catch(() => null));
  if (model?.id !== chosenModel()?.id) return;
  $("device").textContent = props?.device ? `${props.device.id} · ${props.device.name}`
    : model ? "Loads when needed" : "No model";
}

export function preferModel(name) {
  wanted = name;
  showChosen();
}

function choose(name) {
  changeSettings({ model: name });
  preferModel(name);
  changed(name);
  $("models").close();
  notify("");
}

function row(name, details, ...rest) {
  return [element("strong", {}, name), element("small", {}, details.filter(Boolean).join(" · ")), ...rest];
}

async function remove({ id }) {
  if (!confirm(`Delete ${id} from the server?`)) return;
  await api("api/delete", { method: "DELETE", body: { model: id } });
  await refreshModels();
}

function installedNode(model) {
  const { id, meta, capabilities, status } = model;
  const details = [size(meta.size), ...capabilities.map((name) => TAGS[name]), status.value === "loaded" && "loaded"];
  return element("li", { className: model === chosenModel() ? "current" : "" },
    element("button", { className: "name", disabled: !canChat(model), onclick: () => choose(id) }, ...row(id, details)),
    canManage() && iconButton("remove", `Delete ${id}`, () => remove(model)));
}

function offeredNode({ name, note, bytes, adds_projector, estimate }) {
  const amount = `${size(bytes)}${adds_projector ? ", and up to 1 GiB for images" : ""}`;
  const speed = estimate.generation && `about ${Math.round(estimate.generation)} tokens/s`;
  const warning = estimate.fit === "too_large" &&
    element("small", { className: "warning" }, "Too large for the free memory");
  return element("li", {}, element("div", { className: "name" }, ...row(name, [amount, note, speed], warning)),
    iconButton("download", `Download ${name}`, () => pull(name)));
}

async function showModels() {
  $("installed").replaceChildren(...installed.map(installedNode));
  $("downloads").hidden = !canManage();
  $("models-hint").textContent = !server ? $("device").textContent
    : server.role === "model"
      ? "This server has one model. Start “wyrm serve” without a name to choose and download others."
    : server.is_owner ? "" : "Only the server's owner can download models.";
  if (!canManage()) return;
  const { models } = await apiJson("api/catalog");
  $("catalog").replaceChildren(...models.filter((model) => !model.installed).map(offeredNode));
}

export function openModels() {
  openDialog($("models"));
  return refreshModels();
}

// The welcome is the way in: it asks for the key, or leads to a first model.
function showWelcome(error) {
  const isEmpty = server && !chosenModel();
  $("key-form").hidden = error?.status !== 401;
  $("first-model").hidden = !(isEmpty && canManage());
  $("greeting").textContent = error ? error.message
    : !isEmpty ? "Ask anything. Chats stay in this browser."
    : canManage() ? "No model is installed yet." : "This server has no model for chat.";
}

export async function refreshModels() {
  clearTimeout(retry);
  try {
    [server, { data: installed }] = await Promise.all([apiJson("props"), apiJson("v1/models")]);
    showWelcome();
  } catch (error) {
    server = null;
    $("device").textContent = error.message;
    showWelcome(error);
    clearTimeout(retry);
    if (error.status !== 401 && !document.hidden) retry = setTimeout(refreshModels, RETRY_MS);
  }
  await Promise.all([showChosen(), $("models").open && showModels()]);
}

function showDownload(name, { status, completed, total }) {
  $("pull-text").textContent = `${name}: ${status}${total ? `, ${size(completed)} of ${size(total)}` : ""}`;
  for (const bar of [$("pull-progress"), $("header-progress")]) {
    if (total) bar.value = completed / total;
    else bar.removeAttribute("value");
  }
}

// Returns the name that the model is installed under.
async function followPull(name) {
  for await (const line of apiLines("api/pull", { body: { model: name }, signal: download.signal })) {
    const step = JSON.parse(line);
    if (step.error) throw failure(step.error);
    if (step.status === "success") return step.model;
    showDownload(name, step);
  }
}

function setDownload(controller) {
  download = controller;
  $("pull").hidden = $("header-progress").hidden = !download;
  $("downloads").disabled = Boolean(download);
}

async function pull(name) {
  setDownload(new AbortController());
  notify("");
  showDownload(name, { status: "starting" });
  try {
    const isFirst = !chosenModel();
    const id = await followPull(name);
    await refreshModels();
    const isForChat = installed.some((model) => model.id === id && canChat(model));
    if (isFirst && isForChat) choose(id);
    else notify(`${id} is installed.`, isForChat ? { label: "Use it", action: () => choose(id) } : {});
  } catch (error) {
    const resume = { label: "Resume", action: () => download || pull(name) };
    if (download.signal.aborted) notify(`The download of ${name} is stopped.`, resume);
    else showError(error, { ...resume, label: "Retry" });
  }
  setDownload(null);
}

$("open-models").onclick = $("first-model").onclick = openModels;
$("stop-pull").onclick = () => download?.abort();
$("pull-form").onsubmit = (event) => {
  event.preventDefault();
  pull($("pull-name").value.trim());
};
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  changeSettings({ key: $("key").value.trim() });
  notify("");
  refreshModels();
};
