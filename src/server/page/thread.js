// Draws a chat's messages, the progress of a reply, and the context meter.
import { attachmentNode } from "./attachments.js";
import { $, copyButton, element, iconButton, openDialog, textButton } from "./dom.js";
import { markdown } from "./markdown.js";

const view = $("messages");
let drawn = new Map(); // a message that has not changed keeps its node, and so its open reasoning

const isAtEnd = () => view.scrollHeight - view.scrollTop - view.clientHeight < 40;
let follows = true; // until the reader scrolls away from the end

export function scrollToEnd() {
  follows = true;
  view.scrollTop = view.scrollHeight;
}

function follow() {
  if (follows) scrollToEnd();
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

function fillReply(node, message, isLive) {
  const [thoughts, body, note, bar] = node.children;
  thoughts.hidden = !message.reasoning_content;
  thoughts.firstChild.textContent = isLive && !message.content ? "Reasoning…" : "Reasoning";
  thoughts.lastChild.textContent = message.reasoning_content;
  updateChildren(body, markdown(message.content.replace(/^ (?=\S)/, "")));
  const dropped = message.dropped && `The first ${message.dropped} messages were dropped to fit.`;
  note.textContent = [message.note, dropped].filter(Boolean).join("\n");
  const { predicted_n: tokens, predicted_per_second: speed } = message.timings ?? {};
  const figures = tokens && `${tokens} tokens · ${speed.toFixed(1)} tokens/s`;
  bar.firstChild.textContent = [figures, !isLive && message.ending?.replace(" ", "\u00a0")].filter(Boolean).join(" · ");
  bar.firstChild.title = message.model ?? "";
}

function messageNode(message) {
  const bar = element("div", { className: "bar" }, element("span"));
  const node = element("article", { className: message.role, tabIndex: 0 });
  if (message.role === "user") {
    const attached = element("div", { className: "attached" }, ...(message.attachments ?? []).map(attachmentNode));
    node.append(attached, element("div", { className: "said" }, message.content), bar);
  } else {
    node.append(element("details", {}, element("summary"), element("div")), element("div", { className: "body" }),
      element("p", { className: "note" }), bar);
    fillReply(node, message, false);
  }
  return node;
}

function buttons(messages, index, actions) {
  const message = messages[index];
  const isLast = index === messages.length - 1;
  return [
    copyButton(message.content),
    iconButton("edit", "Edit", () => actions.edit(index)),
    iconButton("remove", "Delete", () => actions.remove(index)),
    isLast && message.role !== "user" && messages[index - 1]?.role === "user" &&
      iconButton("again", "Regenerate", actions.regenerate),
  ].filter(Boolean);
}

export function showMeter(messages, context) {
  const { cache_n = 0, prompt_n = 0, predicted_n = 0 } = messages.findLast(({ timings }) => timings)?.timings ?? {};
  const used = cache_n + prompt_n + predicted_n;
  $("context").hidden = !used || !context;
  if ($("context").hidden) return;
  $("meter").value = used / context;
  $("context-text").textContent = `${used.toLocaleString("en")} / ${context.toLocaleString("en")}`;
}

// Without `actions`, the last message is a reply under way.
export function showMessages(messages, context, actions) {
  drawn = new Map(messages.map((message) => [message, drawn.get(message) ?? messageNode(message)]));
  const nodes = [...drawn.values()];
  nodes.forEach(({ lastChild: bar }, i) =>
    bar.replaceChildren(bar.firstChild, ...(actions ? buttons(messages, i, actions) : [])));
  const last = messages.at(-1);
  if (last?.role === "assistant") fillReply(drawn.get(last), last, !actions);
  $("thread").replaceChildren(...nodes);
  $("welcome").hidden = Boolean(last);
  const next = last?.role === "user" ? ["Answer", actions?.regenerate] : last?.ending && ["Continue", actions?.resume];
  $("next").replaceChildren(actions && next ? textButton(...next, "outlined") : "");
  showMeter(messages, context);
  follow();
}

export function showGrowth(messages, context) {
  const reply = messages.at(-1);
  fillReply(drawn.get(reply), reply, true);
  showMeter(messages, context);
  follow();
}

// No text hides it, and no fraction means that the end is not known.
export function showProgress(text, fraction) {
  $("reading").hidden = !text;
  $("progress-text").textContent = text;
  if (Number.isFinite(fraction)) $("progress").value = fraction;
  else $("progress").removeAttribute("value");
  follow();
}

// Calls `onSave(text, sends)` unless the edit is cancelled.
export function openEditor(message, later, onSave) {
  const isUsers = message.role === "user";
  $("edited").value = message.content;
  $("resend").hidden = !isUsers;
  $("edit-effect").textContent = isUsers && later > 1 ? `Sending replaces the ${later} messages that follow.` : "";
  $("edited").form.onsubmit = ({ submitter }) => onSave($("edited").value, submitter === $("resend"));
  openDialog($("editor"));
}

// Growth moves the end without a scroll event, so only a move upwards stops the following.
let lastTop = 0;
view.onscroll = () => {
  follows = isAtEnd() || (follows && view.scrollTop >= lastTop);
  lastTop = view.scrollTop;
  $("to-end").hidden = follows;
};
$("to-end").onclick = scrollToEnd;
const resizes = new ResizeObserver(follow); // for the keyboard, and for images as they are decoded
resizes.observe(view);
resizes.observe($("thread"));
