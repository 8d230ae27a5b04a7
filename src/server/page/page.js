// The open chat and all that changes it. A stored message is never changed in place, so an old list can undo a change.
import { openChatList, refreshChatList } from "./chat_list.js";
import { deleteDraft, isDraftEmpty, moveDraft, onSend, openDraft, setDraft } from "./composer.js";
import { $, notify, showError } from "./dom.js";
import { checkModel, chosenModel, onModelChange, preferModel, refreshModels } from "./models.js";
import { generate } from "./reply.js";
import { changeSettings, openSettings, settings, takeKey } from "./settings.js";
import { deleteChat, loadChat, moveOldChats, newId, onOtherTab, saveChat } from "./store.js";
import { openEditor, scrollToEnd, showGrowth, showMessages, showMeter, showProgress } from "./thread.js";

const DRAW_MS = 80; // the phone's cores are busy with the model
const SAVE_MS = 2000; // of a reply under way
const TAB_CHAT_KEY = "wyrm.1.current";

let chat = newChat();
let turn = null; // the reply under way: {messages, controller, ended, keep()}

function newChat() {
  return { id: newId(), updated: Date.now(), system: settings.system ?? "", messages: [] };
}

const draftKey = () => (chat.messages.length ? chat.id : "new");
const context = () => chosenModel()?.meta.n_ctx;

function show() {
  showMessages(turn?.messages ?? chat.messages, context(), turn ? null : { edit, remove, regenerate, resume });
  $("send").hidden = Boolean(turn);
  $("stop").hidden = !turn;
}

// A reload returns to this tab's chat, and a new tab opens the last one used.
function remember() {
  sessionStorage.setItem(TAB_CHAT_KEY, chat.id);
  changeSettings({ current: chat.id });
}

async function setMessages(messages) {
  const saved = Object.assign(chat, { messages });
  const id = saved.id;
  moveDraft(draftKey());
  await saveChat(saved);
  if (saved !== chat || saved.id === id) return;
  notify("Another tab changed this chat too, so both versions are kept.");
  moveDraft(draftKey());
  remember();
}

function changeChat(fields) {
  Object.assign(chat, fields);
  if (chat.messages.length) setMessages(chat.messages);
}

// Returns the notice's offer to undo it.
function changeMessages(messages, notice) {
  const [changed, before] = [chat, chat.messages];
  const undo = {
    label: "Undo",
    async action() {
      await stop();
      chat = changed;
      changeMessages(before, "");
    },
  };
  setMessages(messages);
  notify(notice, undo);
  show();
  return undo;
}

async function stop() {
  turn?.controller.abort();
  await turn?.ended;
}

async function open(opened) {
  await stop();
  chat = opened ?? newChat();
  notify("");
  openDraft(draftKey());
  preferModel(chat.model);
  show();
  scrollToEnd();
  remember();
}

// Writes a reply to `history`, or more of `resumed`, and returns the error that ended it, if any. A reply is stored as it
// grows, but one that `replaces` another only once it has ended well.
async function answer(history, { resumed, replaces } = {}) {
  const model = chosenModel();
  const reply = { role: "assistant", content: "", reasoning_content: "", ...resumed,
    model: model.id, ending: "unfinished" };
  const controller = new AbortController();
  let hasGrown = false, drawing, release, failure;
  const keep = () => hasGrown && !replaces && setMessages([...history, { ...reply }]);
  const onText = () => {
    if (!hasGrown && model.status.value !== "loaded") refreshModels(); // now it has a device
    hasGrown = true;
    drawing ??= setTimeout(() => {
      drawing = null;
      showProgress("");
      showGrowth(turn.messages, context());
    }, DRAW_MS);
  };
  if (!resumed) history = history.with(-1, { ...history.at(-1) }); // its prompt is made afresh
  turn = { messages: [...history, reply], controller, keep, ended: new Promise((resolve) => (release = resolve)) };
  chat.model = model.id;
  show();
  scrollToEnd();
  const saving = setInterval(keep, SAVE_MS);
  try {
    const finish = await generate({ history, reply, resumes: Boolean(resumed), system: chat.system, model,
      signal: controller.signal, onProgress: showProgress, onText });
    reply.ending = finish === "length" ? "cut short" : undefined;
    if (replaces && !reply.content) failure = new Error("The new reply had no text, so the old one is kept.");
    else setMessages(turn.messages);
  } catch (error) {
    reply.ending = controller.signal.aborted ? "stopped" : "failed";
    if (!controller.signal.aborted) failure = error;
    if (hasGrown && !replaces) setMessages(turn.messages);
  }
  clearInterval(saving);
  clearTimeout(drawing);
  turn = null;
  showProgress("");
  show();
  release();
  refreshModels();
  if (failure) showError(failure);
  return failure;
}

async function send(message) {
  if (turn || !checkModel(message)) return;
  const before = chat.messages;
  setDraft({});
  changeMessages([...before, message], "");
  navigator.storage?.persist?.();
  if ((await answer(chat.messages)) && chat.messages.at(-1) === message && isDraftEmpty()) {
    setMessages(before);
    setDraft(message);
    show();
  }
}

function regenerate() {
  const replaces = chat.messages.at(-1).role !== "user";
  const history = replaces ? chat.messages.slice(0, -1) : chat.messages;
  notify("");
  if (checkModel(history.at(-1))) answer(history, { replaces });
}

function resume() {
  notify("");
  if (checkModel({})) answer(chat.messages.slice(0, -1), { resumed: chat.messages.at(-1) });
}

// Counts of dropped messages no longer hold after it, so the next reply is offered the whole chat.
function remove(index) {
  changeMessages(chat.messages.toSpliced(index, 1).map(({ context, ...message }) => message), "The message is deleted.");
}

function edit(index) {
  const edited = chat;
  const { prompt, ...old } = chat.messages[index];
  const later = chat.messages.length - index - 1;
  openEditor(old, later, async (content, sends) => {
    chat = edited; // another tab may have replaced it meanwhile
    const message = old.role === "user" ? { ...old, content, prompt: prompt && reword(prompt, old.content, content) }
      : { ...old, content, ending: "edited" };
    if (!sends) return changeMessages(chat.messages.with(index, message), "The message is changed.");
    const undo = changeMessages([...chat.messages.slice(0, index), message], later ? "What followed is replaced." : "");
    const failure = checkModel(message) ? await answer(chat.messages) : { message: $("notice").firstChild.textContent };
    if (failure) showError(failure, undo);
  });
}

// The question comes last in a prompt that has files.
function reword(prompt, old, question) {
  const start = prompt.lastIndexOf(old);
  return prompt.slice(0, start) + question + prompt.slice(start + old.length);
}

const listActions = {
  current: () => chat.id,
  open: async (id) => id === chat.id || open(await loadChat(id)),
  async remove(id) {
    if (id === chat.id) await open();
    await Promise.all([deleteChat(id), deleteDraft(id)]);
  },
};

// Shows what another tab has made of this chat. A reply under way here goes on, and is saved as a copy.
async function catchUp() {
  const { id, revision, messages } = chat;
  const stored = await loadChat(id);
  const hasChangedHere = turn || chat.messages !== messages || chat.revision !== revision;
  if (hasChangedHere || stored?.revision === revision) return;
  chat = stored ?? newChat();
  if (stored) openDraft(draftKey());
  else moveDraft(draftKey());
  notify("");
  preferModel(chat.model);
  show();
}

// From the home screen there is no address bar to explain a server that is off, so the page's files are kept for then.
async function keepFiles() {
  const files = performance.getEntriesByType("resource").map(({ name }) => name).filter((name) => /\.(js|css)$/.test(name));
  await navigator.serviceWorker.register("worker.js");
  await (await caches.open("wyrm")).addAll(["./", ...new Set(files)]);
}

addEventListener("unhandledrejection", ({ reason }) => showError(reason));
addEventListener("hashchange", () => {
  takeKey();
  refreshModels();
});
document.onvisibilitychange = () => (document.hidden ? turn?.keep() : Promise.all([catchUp(), refreshModels()]));
onOtherTab((changed) => changed.chat && Promise.all([changed.chat === chat.id && catchUp(), refreshChatList()]));
onModelChange((model) => {
  if (model) changeChat({ model });
  showMeter(turn?.messages ?? chat.messages, context());
});
onSend(send);
$("stop").onclick = stop;
$("new-chat").onclick = () => open();
$("open-menu").onclick = () => openChatList(listActions);
$("open-settings").onclick = () => openSettings(chat.system, (system) => changeChat({ system }));
$("settings").onclose = refreshModels;

takeKey();
openDraft("new");
try {
  await moveOldChats();
  await open(await loadChat(Number(sessionStorage.getItem(TAB_CHAT_KEY) ?? settings.current ?? 0)));
} catch (error) {
  show();
  showError(error);
}
await refreshModels();
document.body.ariaBusy = false;
if (matchMedia("(display-mode: standalone)").matches) keepFiles().catch(() => {}); // it fails while the server is off
