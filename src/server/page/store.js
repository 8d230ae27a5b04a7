// Chats in IndexedDB, which has room for photos. docs/formats.md describes the records.
import { $ } from "./dom.js";
import { loadLocal, settings, storeLocal } from "./settings.js";

const STORES = ["chats", "files", "drafts"];
const OLD_CHAT_KEY = "wyrm.1.chat.";
const otherTabs = new BroadcastChannel("wyrm");
const unsaved = new Map(); // by id: chats that the browser refused, which live only in this tab
let database;
let queue = Promise.resolve();

export const newId = () => Date.now() * 1000 + Math.floor(Math.random() * 1000);
const filesOf = (id) => IDBKeyRange.bound([id], [id, Infinity]);
const attachmentsOf = (chat) => chat.messages.flatMap((message) => message.attachments ?? []);
// A request that fails aborts its transaction, which reports it.
const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("wyrm", 1);
    request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close();
      request.result.onclose = () => (database = null);
      resolve(request.result);
    };
  });
}

// One at a time, so that a save sees the revision that the one before it made.
function transact(mode, work, committed = (value) => value) {
  const done = queue.then(async () => {
    const transaction = (database ??= await openDatabase()).transaction(STORES, mode);
    const ended = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const stores = Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)]));
    return committed((await Promise.all([work(stores), ended]))[0]);
  });
  queue = done.catch(() => {});
  return done.catch((error) => {
    throw new Error(error?.name === "QuotaExceededError"
      ? "The browser's storage is full."
      : `The browser's storage cannot be used (${error?.message}).`);
  });
}

export function onOtherTab(listener) {
  otherTabs.addEventListener("message", ({ data }) => listener(data));
}

function markUnsaved(chat, error) {
  if (error && chat.messages.length) unsaved.set(chat.id, chat);
  else unsaved.delete(chat.id);
  if (error) $("unsaved").textContent = `${error.message} A chat is not saved: export it, or delete others to make room.`;
  $("unsaved").hidden = !unsaved.size;
}

// An attachment's data is written once, apart from its chat, which is written all through a reply.
async function writeChat({ chats, files }, chat) {
  const stored = await result(chats.get(chat.id));
  const isCopy = Boolean(stored) && stored.revision !== chat.revision;
  const id = isCopy ? newId() : chat.id;
  const present = new Set((await result(files.getAllKeys(filesOf(id)))).map(([, file]) => file));
  for (const attachment of attachmentsOf(chat)) {
    if (!present.delete(attachment.id)) files.put(attachment.data, [id, attachment.id]);
  }
  for (const unused of present) files.delete([id, unused]);
  const messages = chat.messages.map((message) =>
    ({ ...message, attachments: message.attachments?.map(({ data, ...rest }) => rest) }));
  const header = { id, title: stored?.title ?? chat.title, revision: newId(), updated: Date.now() };
  if (messages.length) chats.put({ ...chat, ...header, messages }, id);
  else chats.delete(id);
  return header;
}

// If another tab has changed the chat since it was loaded, this one is saved beside it and gets a new id.
export function saveChat(chat) {
  return transact("readwrite", (stores) => writeChat(stores, chat), (header) => {
    markUnsaved(chat, null);
    Object.assign(chat, header);
    otherTabs.postMessage({ chat: chat.id });
  }).catch((error) => markUnsaved(chat, error));
}

export async function loadChat(id) {
  return unsaved.get(id) ?? transact("readonly", async ({ chats, files }) => {
    const chat = await result(chats.get(id));
    for (const attachment of chat ? attachmentsOf(chat) : [])
      attachment.data = await result(files.get([id, attachment.id]));
    return chat;
  });
}

// Newest first. Attachments lack their data.
export async function listChats(onError) {
  const stored = (await transact("readonly", ({ chats }) => result(chats.getAll())).catch(onError)) ?? [];
  return [...stored.filter(({ id }) => !unsaved.has(id)), ...unsaved.values()].sort((a, b) => b.updated - a.updated);
}

// It makes no revision, so it can cross a reply in another tab.
export async function renameChat(id, title) {
  if (unsaved.has(id)) unsaved.get(id).title = title;
  await transact("readwrite", async ({ chats }) => {
    const chat = await result(chats.get(id));
    if (chat) chats.put({ ...chat, title }, id);
  });
}

export async function deleteChat(id) {
  markUnsaved({ id }, null);
  storeLocal(OLD_CHAT_KEY + id, null);
  await transact("readwrite", ({ chats, files }) => [chats.delete(id), files.delete(filesOf(id))]);
  otherTabs.postMessage({ chat: id });
  await Promise.all([...unsaved.values()].map(saveChat));
}

export async function loadDraftAttachments(key) {
  return (await transact("readonly", ({ drafts }) => result(drafts.get(key)))) ?? [];
}

export async function saveDraftAttachments(key, attachments) {
  await transact("readwrite", ({ drafts }) => (attachments.length ? drafts.put(attachments, key) : drafts.delete(key)));
  otherTabs.postMessage({ draft: key });
}

// Earlier releases kept chats in localStorage. A tab of theirs may write one again after it has moved,
// so a different chat of the same id goes beside it. One that cannot be moved stays there, and is listed.
export async function moveOldChats() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(OLD_CHAT_KEY))) {
    const old = loadLocal(key);
    if (!old?.messages?.length) continue;
    const chat = { ...old, system: settings.system ?? "", revision: old.id, updated: old.id };
    await transact("readwrite", async ({ chats }) => {
      const stored = await result(chats.get(old.id));
      if (JSON.stringify(stored?.messages) === JSON.stringify(old.messages)) return;
      const id = stored ? newId() : old.id;
      chats.put({ ...chat, id }, id);
    }).then(() => storeLocal(key, null), (error) => markUnsaved(chat, error));
  }
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
