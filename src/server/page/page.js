// The chat page: chats kept in localStorage, and replies streamed from /v1/chat/completions.
import { copyButton, element, markdown } from "./markdown.js";

const $ = (id) => document.getElementById(id);
const settingsForm = $("menu").querySelector("form");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

// Each chat has a key of its own, so that two tabs do not overwrite each other's. "1" is the format version.
const CHAT_KEY = "wyrm.1.chat.";
const SETTINGS_KEY = "wyrm.1.settings";
const REPLY_ROOM = 1024; // tokens of the context that a prompt should leave free
const NO_KEY = "The API key is missing or wrong: open the link that the server printed, or enter it in the menu.";

let settings = load(SETTINGS_KEY) ?? {};
let chat = load(CHAT_KEY + settings.current) ?? newChat();
let request = null; // the AbortController of the reply under way
let retrying = false;
let context = Infinity; // the server's, in tokens, once it has said

function load(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function store(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch {
    showError("The browser would not store this chat. Delete old ones to make room.");
  }
}

// Another tab may have stored its own changes, such as the key.
function changeSettings(changes) {
  store(SETTINGS_KEY, (settings = { ...settings, ...load(SETTINGS_KEY), ...changes }));
}

function newChat() {
  return { id: Date.now(), messages: [] };
}

function saveChat(saved) {
  if (saved.messages.length) store(CHAT_KEY + saved.id, saved);
  else localStorage.removeItem(CHAT_KEY + saved.id);
  changeSettings({ current: chat.id });
}

function showError(text) {
  $("error").textContent = text;
  $("error").hidden = !text;
}

async function api(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key) headers.Authorization = `Bearer ${settings.key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) throw new Error(NO_KEY);
  if (response.ok) return response;
  const { message, ...details } = (await response.json()).error;
  throw Object.assign(new Error(message), details);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server closed the connection.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  }
}

// Replaces only the blocks that changed, so that a selection or a scrolled code block survives streaming.
function updateChildren(parent, nodes) {
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastChild.remove();
}

function fillReply(node, message) {
  const [thoughts, body, bar] = node.children;
  thoughts.hidden = !message.reasoning_content;
  thoughts.lastChild.textContent = message.reasoning_content;
  updateChildren(body, markdown(message.content));
  const { predicted_n: tokens, predicted_per_second: speed } = message.timings ?? {};
  const figures = tokens ? `${tokens} tokens · ${speed.toFixed(1)} tokens/s` : "";
  const dropped = message.dropped && `the first ${message.dropped} messages were dropped to fit the context`;
  bar.firstChild.textContent = [figures, message.ending, dropped].filter(Boolean).join(" · ");
}

function messageNode(message) {
  if (message.role === "user") return element("article", { className: "user" }, message.content);
  const bar = element("div", { className: "bar" }, element("span"));
  const last = message === chat.messages.at(-1);
  if (!request) bar.append(copyButton(message.content));
  if (!request && last) bar.append(element("button", { className: "plain retry", onclick: retry }, "Retry"));
  const node = element("article", { className: "assistant" },
    element("details", {}, element("summary", {}, "Reasoning"), element("div")),
    element("div", { className: "body" }),
    bar);
  fillReply(node, message);
  return node;
}

// Keeps the end in view, unless the reader has scrolled away from it.
function following(change) {
  const view = $("messages");
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  change();
  if (atEnd) view.scrollTop = view.scrollHeight;
}

function showChat() {
  $("messages").replaceChildren(...chat.messages.map(messageNode));
  $("send").hidden = Boolean(request);
  $("stop").hidden = !request;
}

function showProgress({ total, cache, processed }) {
  $("reading").hidden = false;
  if (total) $("progress").value = (processed - cache) / (total - cache);
  else $("progress").removeAttribute("value");
  $("progress-text").textContent = total ? `Reading ${processed} of ${total} tokens` : "Waiting";
}

function requestBody(history) {
  const messages = history.map(({ role, content, reasoning_content }) => ({ role, content, reasoning_content }));
  if (settings.system) messages.unshift({ role: "system", content: settings.system });
  const body = { messages, stream: true, return_progress: true, timings_per_token: true };
  if (settings.temperature) body.temperature = Number(settings.temperature);
  if (settings.reasoning) body.chat_template_kwargs = { enable_thinking: settings.reasoning === "on" };
  return JSON.stringify(body);
}

// Throws an error with `n_prompt_tokens` if the prompt is longer than `mostTokens`, or than the context.
async function streamInto(reply, node, body, mostTokens) {
  let frame = 0;
  const draw = () => {
    frame = 0;
    following(() => fillReply(node, reply));
  };
  const attempt = new AbortController();
  request.signal.throwIfAborted();
  request.signal.onabort = () => attempt.abort();
  const response = await api("v1/chat/completions", { method: "POST", body, signal: attempt.signal });
  for await (const event of events(response)) {
    if (event.error) throw new Error(event.error.message);
    const { delta = {}, finish_reason } = event.choices[0] ?? {};
    if (event.prompt_progress?.total > mostTokens) {
      attempt.abort();
      throw Object.assign(new Error(), { n_prompt_tokens: event.prompt_progress.total, n_ctx: context });
    }
    if (event.prompt_progress) showProgress(event.prompt_progress);
    if (delta.content || delta.reasoning_content) $("reading").hidden = true;
    if (finish_reason === "length") reply.ending = "cut short";
    reply.content += delta.content ?? "";
    reply.reasoning_content += delta.reasoning_content ?? "";
    reply.timings = event.timings ?? reply.timings;
    frame ||= requestAnimationFrame(draw);
  }
}

// The first turn after `first` that leaves at most `share` of the text, or else the last turn.
function laterTurn(history, first, share) {
  const sizes = history.map((message) => message.content.length);
  let excess = sizes.slice(first).reduce((sum, size) => sum + size) * (1 - share);
  do excess -= sizes[first++];
  while (first < history.length - 1 && (excess > 0 || history[first].role !== "user"));
  return first;
}

// Dropping turns means reading the rest again, so enough are dropped to last: down to half of the context.
// They stay on the page, and a server with another context is offered all of them again.
async function streamWhatFits(history, reply, node) {
  const earlier = history.findLast((message) => message.context);
  for (let first = earlier?.context === context ? earlier.dropped : 0; ; ) {
    const canDrop = first < history.length - 1;
    try {
      const mostTokens = canDrop ? context - Math.min(context / 4, REPLY_ROOM) : Infinity;
      if (first) Object.assign(reply, { dropped: first, context });
      return await streamInto(reply, node, requestBody(history.slice(first)), mostTokens);
    } catch (error) {
      if (!error.n_prompt_tokens || !canDrop) throw error;
      context = error.n_ctx;
      first = laterTurn(history, first, context / 2 / error.n_prompt_tokens);
    }
  }
}

// `replaced` is the reply that is being retried. It stays in storage, and returns unless the new one ends well.
async function answer(replaced) {
  const asked = chat;
  const history = [...asked.messages];
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  retrying = Boolean(replaced);
  if (!retrying) saveChat(asked);
  asked.messages.push(reply);
  request = new AbortController();
  showError("");
  showProgress({});
  showChat();
  $("messages").scrollTop = $("messages").scrollHeight;
  let ended = false;
  try {
    await streamWhatFits(history, reply, $("messages").lastChild);
    ended = true;
  } catch (error) {
    reply.ending = request.signal.aborted ? "stopped" : "failed";
    if (!request.signal.aborted) showError(error instanceof TypeError ? "The server cannot be reached." : error.message);
  }
  if (replaced && !(ended && reply.content) && asked.messages.includes(reply)) {
    asked.messages.splice(-1, 1, replaced);
    if (ended) showError("The new reply had no text, so the old one is kept.");
  } else if (reply.ending === "failed" && !reply.content && asked === chat) {
    asked.messages.pop();
    if (!$("input").value) setInput(asked.messages.pop().content);
  }
  request = null;
  $("reading").hidden = true;
  saveChat(asked);
  following(showChat);
}

function retry() {
  answer(chat.messages.pop());
}

function setInput(text) {
  const input = $("input");
  if (text !== input.value) input.value = text;
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight + 2}px`;
}

function openChat(opened) {
  request?.abort();
  chat = opened;
  saveChat(chat);
  showError("");
  showChat();
  $("messages").scrollTop = $("messages").scrollHeight;
}

function showChats() {
  const saved = Object.keys(localStorage).filter((key) => key.startsWith(CHAT_KEY)).map(load).filter(Boolean);
  $("chats").replaceChildren(...saved.sort((a, b) => b.id - a.id).map((one) => {
    const name = one.messages[0].content.slice(0, 80);
    const remove = () => {
      if (!confirm(`Delete “${name}”?`)) return;
      localStorage.removeItem(CHAT_KEY + one.id);
      if (one.id === chat.id) {
        chat.messages.length = 0;
        openChat(newChat());
      }
      showChats();
    };
    return element("li", { className: one.id === chat.id ? "current" : "" },
      element("button", { className: "name", onclick: () => one.id === chat.id || openChat(one) }, name),
      element("button", { className: "plain", type: "button", onclick: remove }, "Delete"));
  }));
}

// The server prints a link that ends in #key=..., which must not stay in the address bar.
function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  changeSettings({ key });
  settingsForm.elements.key.value = key;
  history.replaceState(null, "", location.pathname + location.search);
}

function applyTheme() {
  document.documentElement.dataset.theme = settings.theme || (systemIsDark.matches ? "dark" : "light");
}

async function showServer() {
  try {
    const props = await (await api("props")).json();
    context = props.default_generation_settings.n_ctx;
    $("model").textContent = props.model_alias;
    $("device").textContent = `${props.device.id} · ${props.device.name}`;
  } catch (error) {
    $("device").textContent = error instanceof TypeError ? "The server cannot be reached." : error.message;
    setTimeout(showServer, 2000);
  }
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const content = $("input").value.trim();
  if (!content || request) return;
  chat.messages.push({ role: "user", content });
  setInput("");
  answer();
};
$("input").oninput = () => setInput($("input").value);
// A phone's Enter key makes a new line, since it has no Shift.
$("input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => request?.abort();
$("new-chat").onclick = () => openChat(newChat());
$("open-menu").onclick = () => {
  showChats();
  $("menu").showModal();
};
$("menu").onclick = (event) => {
  if (event.target === $("menu")) $("menu").close(); // the backdrop
};
settingsForm.oninput = ({ target }) => {
  changeSettings({ [target.name]: target.value });
  applyTheme();
};
systemIsDark.onchange = applyTheme;
addEventListener("hashchange", takeKey);
addEventListener("pagehide", () => request && !retrying && saveChat(chat));

for (const field of settingsForm.querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
takeKey();
applyTheme();
showChat();
$("messages").scrollTop = $("messages").scrollHeight;
showServer();
