// Asks the server for one reply, with as much of the chat as fits the context.
import { apiJson, apiLines, failure } from "./api.js";
import { imagesOf, textsOf } from "./attachments.js";
import { settings } from "./settings.js";

const REPLY_ROOM = 1024; // tokens of the context that a prompt should leave free
const IMAGE_LETTERS = 1000; // what an image counts as, in choosing the turns to drop

// `prompt` is a question with the text of its files.
const textOf = (message) => message.prompt ?? message.content;

export function apiMessages(system, history) {
  const messages = history.map((message) => {
    const text = textOf(message);
    const parts = imagesOf(message).map(({ data }) => ({ type: "image_url", image_url: { url: data } }));
    const content = parts.length ? [...parts, { type: "text", text }] : text;
    return { role: message.role, content, reasoning_content: message.reasoning_content || undefined };
  });
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

// The server tells files apart by their names.
function distinct(files) {
  const texts = new Map();
  for (const { name, data } of files) {
    if (texts.get(name) !== data) texts.set(texts.has(name) ? `${name} (${texts.size + 1})` : name, data);
  }
  return [...texts].map(([name, text]) => ({ name, text }));
}

// Puts the question's files in its prompt. Those that had to be searched are searched again for each later question.
async function addFiles({ history, reply, system, model, signal, onProgress }, first) {
  const question = history.at(-1);
  const earlier = history.slice(0, -1);
  const files = [...earlier.filter((message) => message.searched), question].flatMap(textsOf);
  delete question.prompt;
  if (!files.length || !question.content) return;
  onProgress(`Looking through ${files.map(({ name }) => name).join(", ")}`);
  const seen = earlier.slice(first).map((message) => message.prompt ?? "").join("");
  const body = { model: model.id, system, question: question.content, seen };
  body.files = distinct(files);
  const { content, searched, note, sources } = await apiJson("attachments/prompt", { body, signal });
  Object.assign(question, { prompt: content, searched });
  const places = sources.map(({ name, page, first_line: from, last_line: to }) =>
    (page ? `${name}, page ${page}` : from ? `${name}, lines ${from}–${to}` : name));
  reply.note = searched ? [note, ...new Set(places)].join("\n") : undefined;
}

// Throws an error with `n_prompt_tokens` if the prompt is longer than `mostTokens`, or than the context.
async function stream({ history, reply, resumes, system, model, signal, onProgress, onText }, first, mostTokens) {
  const messages = apiMessages(system, [...history.slice(first), ...(resumes ? [reply] : [])]);
  const body = { model: model.id, messages, stream: true, return_progress: true, timings_per_token: true };
  if (resumes) body.continue_final_message = true;
  if (settings.temperature) body.temperature = Number(settings.temperature);
  if (settings.reasoning) body.chat_template_kwargs = { enable_thinking: settings.reasoning === "on" };
  onProgress(model.status.value === "loaded" ? "Waiting" : `Loading ${model.id}`);
  let finish;
  for await (const line of apiLines("v1/chat/completions", { body, signal })) {
    if (line === "data: [DONE]") return finish;
    if (!line.startsWith("data: ")) continue;
    const { error, choices, timings, prompt_progress: progress } = JSON.parse(line.slice(6));
    if (error) throw failure(error);
    if (progress?.total > mostTokens) throw Object.assign(new Error(), { n_prompt_tokens: progress.total });
    if (progress) {
      const { total, cache, processed } = progress;
      onProgress(`Reading ${processed} of ${total} tokens`, (processed - cache) / (total - cache));
    }
    const { delta = {}, finish_reason } = choices[0] ?? {};
    finish = finish_reason ?? finish;
    reply.content += delta.content ?? "";
    reply.reasoning_content += delta.reasoning_content ?? "";
    reply.timings = timings ?? reply.timings;
    if (delta.content || delta.reasoning_content) onText();
  }
}

// The first turn after `first` that leaves at most `share` of the text, or else the turn at `last`.
function laterTurn(history, first, last, share) {
  const sizes = history.map((message) => textOf(message).length + imagesOf(message).length * IMAGE_LETTERS);
  let excess = sizes.slice(first).reduce((sum, size) => sum + size) * (1 - share);
  do excess -= sizes[first++];
  while (first < last && (excess > 0 || history[first].role !== "user"));
  return first;
}

// Writes into `turn.reply`, and returns the reason that it ended. Dropping turns means reading the rest again, so enough
// are dropped to last: down to half of the context. They stay on the page, and another context is offered them all again.
export async function generate(turn) {
  const { history, reply } = turn;
  const last = history.findLastIndex(({ role }) => role === "user");
  const earlier = [...history, reply].findLast((message) => message.context);
  let context = turn.model.meta.n_ctx;
  for (let first = earlier?.context === context ? earlier.dropped : 0; ; ) {
    if (!turn.resumes) await addFiles(turn, first);
    try {
      Object.assign(reply, { dropped: first, context: first && context });
      return await stream(turn, first, first < last ? context - Math.min(context / 4, REPLY_ROOM) : Infinity);
    } catch (error) {
      const isBodyTooLarge = error.status === 413;
      if (first >= last || !(error.n_prompt_tokens || isBodyTooLarge)) throw error;
      context = error.n_ctx ?? context;
      first = laterTurn(history, first, last, isBodyTooLarge ? 0.5 : context / 2 / error.n_prompt_tokens);
    }
  }
}
