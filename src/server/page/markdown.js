// Markdown to DOM nodes. Text only ever becomes text nodes, so a model cannot write HTML, and there are no
// images, which would let it make the browser send a request.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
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
  const button = element("button", { className: "plain copy", type: "button" }, "Copy");
  button.onclick = async () => {
    button.textContent = await copy(text).then(() => "Copied", () => "Not allowed");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}

const DEEPEST = 8;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]#|~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,500}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,500}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,500}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,500}?\S)??)\k<mark>(?!\w)/,
    /\[(?<label>[^\]\n]{1,500})\]\((?<url>https?:\/\/[^\s)]{1,2000})\)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

function inline(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const { escaped, code, label, url } = match.groups;
    const style = ["strong", "del", "em"].find((tag) => match.groups[tag]);
    nodes.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (escaped) nodes.push(escaped);
    else if (code) nodes.push(element("code", {}, code));
    else if (url) nodes.push(element("a", { href: url, target: "_blank", rel: "noreferrer" }, label));
    else nodes.push(element(style, {}, ...inline(match.groups[style])));
  }
  return [...nodes, text.slice(end)];
}

const FENCE = /^(\s*)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Each reader removes its block from the front of `lines`.
function takeWhile(lines, belongs) {
  const count = lines.findIndex((line, i) => !belongs(line, i));
  return lines.splice(0, count < 0 ? lines.length : count);
}

function codeBlock(lines) {
  const [, indent, fence, language] = lines.shift().match(FENCE);
  const closes = (line) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");
  const body = takeWhile(lines, (line) => !closes(line));
  const text = body.map((line) => (line.startsWith(indent) ? line.slice(indent.length) : line)).join("\n");
  lines.shift();
  return element("div", { className: "code" },
    element("div", { className: "bar" }, element("span", {}, language.trim()), copyButton(text)),
    element("pre", {}, element("code", {}, text)));
}

function list(lines, depth) {
  const number = lines[0].match(ITEM)[2];
  const node = number ? element("ol", { start: Number(number) }) : element("ul");
  for (let item; (item = lines[0]?.match(ITEM)) && !item[2] === !number; ) {
    const indented = new RegExp(`^ {${item[1].length + 2},${item[0].length}}`);
    const first = lines.shift().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || indented.test(line));
    node.append(element("li", {}, ...blocks([first, ...rest.map((line) => line.replace(indented, ""))], depth + 1)));
  }
  return node;
}

function table(lines) {
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  const row = (line, tag) => element("tr", {}, ...cells(line).map((cell) => element(tag, {}, ...inline(cell.trim()))));
  return element("div", { className: "table" },
    element("table", {}, row(head, "th"), ...body.map((line) => row(line, "td"))));
}

function block(lines, depth) {
  const startsTable = (i) => lines[i].includes("|") && TABLE_RULE.test(lines[i + 1] ?? "");
  const heading = lines[0].match(HEADING);
  if (FENCE.test(lines[0])) return codeBlock(lines);
  if (heading || RULE.test(lines[0])) {
    lines.shift();
    return heading ? element(`h${heading[1].length}`, {}, ...inline(heading[2])) : element("hr");
  }
  if (depth < DEEPEST && ITEM.test(lines[0])) return list(lines, depth);
  if (depth < DEEPEST && QUOTE.test(lines[0])) {
    const quoted = takeWhile(lines, (line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return element("blockquote", {}, ...blocks(quoted, depth + 1));
  }
  if (startsTable(0)) return table(lines);
  const interrupts = (line, i) =>
    !line.trim() || startsTable(i) || [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));
  return element("p", {}, ...inline(takeWhile(lines, (line, i) => i === 0 || !interrupts(line, i)).join("\n")));
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}
