// The drawer of chats: search, rename, export and delete.
import { textsOf } from "./attachments.js";
import { $, element, icon, iconButton, openDialog, showError, textButton } from "./dom.js";
import { apiMessages } from "./reply.js";
import { listChats, loadChat, renameChat } from "./store.js";

const EXCERPT_LEAD = 20; // letters before a match

let chats = [];
let actions; // {current(), open(id), remove(id)}

function titleOf({ title, messages: [first] }) {
  return title || first?.content.trim().slice(0, 80) || first?.attachments?.[0]?.name || "Untitled";
}

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function asMarkdown(chat) {
  const turns = chat.messages.flatMap(({ role, model, attachments = [], content }) => [
    `## ${role === "user" ? "You" : model ?? "Assistant"}`,
    ...attachments.map(({ name }) => `Attached: ${name}`),
    content,
  ]);
  const system = chat.system ? ["## System", chat.system] : [];
  return [`# ${titleOf(chat).replace(/\s+/g, " ")}`, ...system, ...turns].join("\n\n") + "\n";
}

// A saved chat, as /load reads it in the terminal. Version 2 is for images.
function asJson(chat) {
  const messages = apiMessages(chat.system, chat.messages);
  const version = messages.some(({ content }) => Array.isArray(content)) ? 2 : 1;
  return JSON.stringify({ format: "wyrm-chat", version, messages }, null, 1);
}

function exporter(format, onclick) {
  return element("button", { className: `plain ${format.toLowerCase()}`, ariaLabel: `Export as ${format}`, onclick },
    icon("download"), format);
}

function options(chat) {
  const title = titleOf(chat);
  const file = title.replace(/[^\p{L}\p{N}]+/gu, " ").slice(0, 50).trim() || "chat";
  const rename = async () => {
    const name = prompt("The chat's name", title);
    if (name === null) return;
    await renameChat(chat.id, name.trim());
    await refreshChatList();
  };
  const remove = async () => {
    if (!confirm(`Delete “${title}”?`)) return;
    await actions.remove(chat.id);
    await refreshChatList();
  };
  return element("div", { className: "options" },
    textButton("Rename", rename, "rename"),
    exporter("Markdown", () => download(`${file}.md`, "text/markdown", asMarkdown(chat))),
    exporter("JSON", async () => download(`${file}.json`, "application/json", asJson(await loadChat(chat.id)))),
    textButton("Delete", remove, "warning"));
}

// Null unless the chat has every word; else the text from just before the first, with that word marked.
function excerpt(chat, words) {
  const said = chat.messages.flatMap((message) => [message.content, ...textsOf(message).map(({ name }) => name)]);
  const text = [...said, chat.title].join(" ");
  const matches = words.map((word) => text.match(word));
  if (matches.includes(null)) return null;
  const [{ 0: found, index }] = matches;
  const end = index + found.length;
  return [index > EXCERPT_LEAD && "…", text.slice(Math.max(0, index - EXCERPT_LEAD), index),
    element("mark", {}, found), text.slice(end, end + 80)];
}

function chatNode(chat, words) {
  const when = () => new Date(chat.updated).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const details = words.length ? excerpt(chat, words) : [when()];
  if (!details) return "";
  const open = () => {
    $("menu").close();
    return actions.open(chat.id);
  };
  const toggle = () => {
    const shown = $("chats").querySelector(".options");
    if (shown?.parentNode !== node) node.append(options(chat));
    shown?.remove();
  };
  const node = element("li", { className: chat.id === actions.current() ? "current" : "" },
    element("button", { className: "name", onclick: open },
      element("strong", {}, titleOf(chat)), element("small", {}, ...details)),
    iconButton("more", "Rename, export or delete", toggle));
  return node;
}

function showChats() {
  const literal = (word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
  const words = ($("search").value.match(/\S+/g) ?? []).map(literal);
  $("chats").replaceChildren(...chats.map((chat) => chatNode(chat, words)));
  $("no-chats").textContent = $("chats").children.length ? "" : chats.length ? "No chat has those words." : "No chats yet.";
  $("export-all").hidden = !chats.length;
}

export async function refreshChatList() {
  if (!$("menu").open) return;
  chats = await listChats(showError);
  showChats();
}

export function openChatList(chatActions) {
  actions = chatActions;
  $("search").value = "";
  $("chats").replaceChildren();
  openDialog($("menu"));
  return refreshChatList();
}

$("search").oninput = showChats;
$("export-all").onclick = () => download("wyrm chats.md", "text/markdown", chats.map(asMarkdown).join("\n"));
