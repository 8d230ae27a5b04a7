// Markdown to DOM nodes. Text only ever becomes text nodes, so a model cannot write HTML, and there are no
// images, which would let it make the browser send a request.
import { copyButton, element } from "./dom.js";
import { math } from "./math.js";

const DEEPEST = 8;
const URL_TEXT = /(?:https?:\/\/|mailto:)(?:[^\s<>()"`]|\([^\s<>()]{0,200}\)){1,2000}/.source;
// A dollar sign opens maths only if its partner is spaced as it is and starts no word, which leaves prices alone.
const INLINE = new RegExp(
  [
    /\\\((?<round>[^]{1,2000}?)\\\)/,
    /\\\[(?<square>[^]{1,4000}?)\\\]/,
    /\$\$(?<dollars>[^]{1,4000}?)\$\$/,
    /(?<![\w$])\$(?<dollar>(?![\s,.;:)])(?:\\.|[^$\\`\n]){1,1000}(?<![\s(/-]|\*\*)|(?<!\d \$) (?:\\.|[^$\\`\n]){1,1000} )\$(?!(?!th\b)[\w{(])/,
    /\\(?<escaped>[\\`*_[\]#|~$])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,500}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,500}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,500}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,500}?\S)??)\k<mark>(?!\w)/,
    new RegExp(`!?\\[(?<label>[^\\]\\n]{1,500})\\]\\((?<url>${URL_TEXT})(?: "[^"\\n]{0,500}")?\\)`),
    new RegExp(`<(?<angled>${URL_TEXT})>`),
    new RegExp(`\\b(?<bare>${URL_TEXT}(?<![.,;:!?'*_\\]]))`),
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

function link(url, ...label) {
  return element("a", { href: url, title: url, target: "_blank", rel: "noreferrer" }, ...label);
}

function span(groups, inLink) {
  const { round, square, dollars, dollar, escaped, code, label, url, angled, bare } = groups;
  if (round ?? dollar) return math(round ?? dollar, false);
  if (square ?? dollars) return displayed(square ?? dollars);
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (url) return link(url, ...inline(label, true));
  if (angled ?? bare) return inLink ? angled ?? bare : link(angled ?? bare, angled ?? bare);
  const style = ["strong", "del", "em"].find((tag) => groups[tag]);
  return element(style, {}, ...inline(groups[style], inLink));
}

function inline(text, inLink) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(end, match.index), span(match.groups, inLink));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function displayed(source) {
  return element("span", { className: "math" }, math(source, true));
}

const MATH = /^\s*(?:\$\$(?!.*\$\$\s*\S)|\\\[(?!.*\\\]\s*\S)|\\begin\{(?<environment>(?:equation|align|gather)\*?)\})/;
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
  if (language.trim() === "math") return displayed(text);
  return element("div", { className: "code" },
    element("div", { className: "bar" }, element("span", {}, language.trim()), copyButton(text)),
    element("pre", {}, element("code", {}, text)));
}

// Its lines may look like a list's or a rule. One that is still open is drawn up to an empty line.
function mathBlock(lines) {
  const { 0: opening, groups: { environment } } = lines[0].match(MATH);
  const closing = environment ? `\\end{${environment}}` : opening.endsWith("$") ? "$$" : "\\]";
  if (!environment) lines[0] = lines[0].slice(opening.length);
  if (!lines.some((line) => line.includes(closing)))
    return displayed(takeWhile(lines, (line, i) => !i || line.trim()).join("\n"));
  const body = takeWhile(lines, (line) => !line.includes(closing));
  const last = lines.shift();
  const end = last.indexOf(closing);
  lines.unshift(last.slice(end + closing.length));
  return displayed([...body, last.slice(0, end)].join("\n"));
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
  if (MATH.test(lines[0])) return mathBlock(lines);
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
    !line.trim() || startsTable(i) || [FENCE, MATH, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));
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
