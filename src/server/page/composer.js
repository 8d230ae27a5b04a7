// The message being written. Each chat has a draft, which its tabs share. The text is in localStorage, since a
// write there is done before the tab can be killed, as Android may do while the camera is open.
import { attachmentNode, readAttachment, textsOf } from "./attachments.js";
import { $, element, iconButton, notify, showError } from "./dom.js";
import { chosenModel, checkModel } from "./models.js";
import { loadLocal, storeLocal } from "./settings.js";
import { loadDraftAttachments, onOtherTab, saveDraftAttachments } from "./store.js";

const TEXT_KEY = "wyrm.1.draft.";
const BARE_FILE_QUESTION = "Summarize this.";
const input = $("input");
const reading = new Set(); // files that are not yet attachments
let key;
let attachments = [];

export const isDraftEmpty = () => !input.value.trim() && !attachments.length;

function showText(text) {
  if (text !== input.value) input.value = text;
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
  $("send").disabled = isDraftEmpty() || reading.size > 0;
}

function showAttachments() {
  const remover = (one) =>
    iconButton("close", `Remove ${one.name}`, () => setAttachments(attachments.filter((other) => other !== one)));
  $("attached").replaceChildren(...attachments.map((one) => element("div", {}, attachmentNode(one), remover(one))),
    ...[...reading].map((file) => element("div", { className: "busy" }, attachmentNode({ name: file.name }))));
  showText(input.value);
}

function setText(text) {
  showText(text);
  storeLocal(TEXT_KEY + key, text);
}

function setAttachments(list) {
  attachments = list;
  showAttachments();
  saveDraftAttachments(key, list).catch((error) =>
    showError({ message: `${error.message} A reload would lose the attachments.` }));
}

export function setDraft({ content = "", attachments: list = [] }) {
  setText(content);
  if (list.length || attachments.length) setAttachments(list);
}

async function loadAttachments() {
  const before = attachments;
  const stored = await loadDraftAttachments(key).catch(() => []);
  if (attachments === before) attachments = stored; // else the draft has changed meanwhile
  showAttachments();
}

export function openDraft(newKey) {
  if (newKey === key) return;
  key = newKey;
  attachments = [];
  showText(loadLocal(TEXT_KEY + key) ?? "");
  loadAttachments();
}

// For a chat whose key has changed.
export function moveDraft(newKey) {
  if (newKey === key || isDraftEmpty()) return openDraft(newKey);
  const draft = { content: input.value, attachments };
  setDraft({});
  key = newKey;
  setDraft(draft);
}

export function deleteDraft(oldKey) {
  storeLocal(TEXT_KEY + oldKey, "");
  return saveDraftAttachments(oldKey, []);
}

// One at a time, since a decoded photo takes up to 200 MB.
async function attach(files) {
  notify("");
  for (const file of files) reading.add(file);
  showAttachments();
  for (const file of files) {
    try {
      const attachment = await readAttachment(file, chosenModel()?.id ?? "");
      setAttachments([...attachments, attachment]);
      checkModel({ attachments });
    } catch (error) {
      showError({ message: error.message.includes(file.name) ? error.message : `${file.name}: ${error.message}` });
    }
    reading.delete(file);
    showAttachments();
  }
}

// `send(message)` clears the draft if it takes it.
export function onSend(send) {
  $("composer").onsubmit = (event) => {
    event.preventDefault();
    const content = input.value.trim() || (textsOf({ attachments }).length ? BARE_FILE_QUESTION : "");
    if (!$("send").disabled) send({ role: "user", content, ...(attachments.length && { attachments }) });
  };
}

input.oninput = () => setText(input.value);
// A phone's Enter key makes a new line, since it has no Shift.
input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
// Word processors copy a picture of the text along with it.
input.onpaste = ({ clipboardData: data }) => {
  if (data.files.length && !data.getData("text/plain")) attach([...data.files]);
};
for (const picker of [$("file"), $("photo")]) {
  $(`pick-${picker.id}`).onclick = () => picker.click();
  picker.onchange = () => {
    attach([...picker.files]);
    picker.value = "";
  };
}
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") attach([...event.dataTransfer.files]);
};
addEventListener("storage", (event) => event.key === TEXT_KEY + key && showText(loadLocal(event.key) ?? ""));
onOtherTab(({ draft }) => draft === key && loadAttachments());
