// TeX, as models write it, to MathML Core. It never fails: an unknown command is shown as it was written.
import { ACCENTS, ALPHABETS, ENVIRONMENTS, FUNCTIONS, IGNORED, LARGE, LETTERS, LIMITS, OPERATORS, SPACES, TEXTS, styled }
  from "./math_symbols.js";

const DEEPEST = 40;
const TOKEN = /\\(?:[a-zA-Z]+|[^])|\s+|[^]/gu;
const ENDS = new Set([undefined, "}", "&", "\\\\", "\\right", "\\end"]);
const SIZES = { big: "1.2em", Big: "1.6em", bigg: "2em", Bigg: "2.5em" };

function node(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children) made.append(child);
  return made;
}

const row = (...children) => node("mrow", {}, ...children);
const space = (em) => node("mspace", { width: `${em}em` });
const upright = (text) => node("mi", { mathvariant: "normal" }, text);
const fence = (text, attributes) =>
  node("mo", { stretchy: true, symmetric: true, lspace: 0, rspace: 0, ...attributes }, text);
const fenced = (open, inside, close) => row(fence(open), inside, fence(close));

class Parser {
  constructor(source) {
    this.tokens = (source.match(TOKEN) ?? []).reverse();
    this.depth = 0;
    this.alphabet = null;
    this.expectsOperand = true;
  }

  peek() {
    while (this.tokens.at(-1)?.trim() === "") this.tokens.pop();
    return this.tokens.at(-1);
  }

  next() {
    this.peek();
    return this.tokens.pop();
  }

  accept(token) {
    return this.peek() === token && this.next();
  }

  // An argument as it was written.
  text() {
    if (!this.accept("{")) return this.next() ?? "";
    let text = "";
    for (let open = 1, token; (token = this.tokens.pop()) && (open += (token === "{") - (token === "}")); ) text += token;
    return text;
  }

  // In TeX a digit is a whole argument, as in \frac12.
  argument() {
    return ENDS.has(this.peek()) ? row() : this.atom(false);
  }

  list(end) {
    const nodes = [];
    while (!ENDS.has(this.peek()) && this.peek() !== end) {
      const before = nodes.at(-1);
      this.expectsOperand = !before || (before.localName === "mo" && !")]}|!⟩".includes(before.textContent));
      nodes.push(this.scripted());
    }
    return row(...nodes);
  }

  optional() {
    const inside = this.accept("[") && this.list("]");
    if (inside) this.accept("]");
    return inside;
  }

  scripted() {
    const base = "^_".includes(this.peek()) ? row() : this.atom(true);
    let stacks = base.classList.contains("limits");
    const below = [], above = [];
    for (;;) {
      if (this.accept("_")) below.push(this.argument());
      else if (this.accept("^")) above.push(this.argument());
      else if (this.accept("'")) above.push(node("mo", { lspace: 0, rspace: 0 }, "′"));
      else if (this.accept("\\limits")) stacks = true;
      else if (this.accept("\\nolimits")) stacks = false;
      else break;
    }
    const tags = stacks ? ["munder", "mover", "munderover"] : ["msub", "msup", "msubsup"];
    const tag = tags[Math.sign(below.length) + 2 * Math.sign(above.length) - 1];
    const scripts = [below, above].filter((part) => part.length).map((part) => row(...part));
    const whole = tag ? node(tag, {}, base, ...scripts) : base;
    return base.classList.contains("function") && this.peek() !== "(" ? row(whole, space(0.17)) : whole;
  }

  atom(takesNumber) {
    const token = this.next();
    if (this.depth >= DEEPEST) return node("mtext", {}, token);
    this.depth++;
    const made = token === "{" ? this.table("}")
      : token[0] === "\\" ? this.command(token.slice(1))
      : this.character(token, takesNumber);
    this.depth--;
    return made;
  }

  character(text, takesNumber) {
    if (/\d/.test(text)) {
      while (takesNumber && /^\.?\d/.test(this.tokens.slice(-2).reverse().join(""))) text += this.tokens.pop();
      return node("mn", {}, styled(text, this.alphabet));
    }
    if (/\p{L}/u.test(text)) return this.alphabet ? upright(styled(text, this.alphabet)) : node("mi", {}, text);
    if (text === "~") return space(0.33);
    return this.operator({ "-": "−", "*": "∗", "'": "′" }[text] ?? text);
  }

  // Only \left and \right stretch. MathML would space a sign as a subtraction, and a bar as a relation.
  operator(text) {
    const isSign = "−+±∓".includes(text) && this.expectsOperand;
    const isTight = isSign || "|‖/.".includes(text) || (text === "," && this.expectsOperand); // as in 1{,}000
    return node("mo", { stretchy: false, ...(isTight && { lspace: 0, rspace: 0 }) }, text);
  }

  delimiter() {
    const token = this.next() ?? ".";
    return { ".": "", "<": "⟨", ">": "⟩" }[token] ?? OPERATORS.get(token.slice(1)) ?? token;
  }

  // Rows and cells up to `end`. Models also break lines outside any environment.
  table(end, className) {
    const rows = [[]];
    for (;;) {
      rows.at(-1).push(this.list());
      const token = this.next();
      if (token === undefined || token === end) break;
      if (token === "\\end") this.text();
      if (token !== "\\\\") continue;
      if (/^\[-?[\d.]+[a-z]{2}\]/.test(this.tokens.slice(-10).reverse().join(""))) this.optional(); // a row's spacing
      rows.push([]);
    }
    if (rows.length > 1 && rows.at(-1).every((cell) => !cell.firstChild)) rows.pop();
    if (rows.length === 1 && rows[0].length === 1) return rows[0][0];
    className ??= rows.some((cells) => cells.length > 1) ? "aligned" : "gathered";
    const displaystyle = className === "aligned" || className === "gathered";
    return node("mtable", { class: className, displaystyle },
      ...rows.map((cells) => node("mtr", {}, ...cells.map((cell) => node("mtd", {}, cell)))));
  }

  environment() {
    const name = this.text().replace("*", "");
    if (["array", "alignat", "alignedat"].includes(name)) this.text();
    const [className, open, close] = ENVIRONMENTS.get(name) ?? [];
    const table = this.table("\\end", className);
    this.text();
    return open === undefined ? table : fenced(open, table, close);
  }

  argumentIn(alphabet) {
    const outer = this.alphabet;
    this.alphabet = alphabet;
    const made = this.argument();
    this.alphabet = outer;
    return made;
  }

  accent(name) {
    const isUnder = name.startsWith("under");
    const mark = node("mo", { stretchy: /^(wide|over|under)/.test(name) }, ACCENTS.get(name));
    const attributes = { [isUnder ? "accentunder" : "accent"]: true, class: name.endsWith("brace") ? "limits" : "" };
    return node(isUnder ? "munder" : "mover", attributes, this.argument(), mark);
  }

  command(name) {
    if (LETTERS.has(name))
      return /[Α-Ω∞∇]/.test(LETTERS.get(name)) ? upright(LETTERS.get(name)) : node("mi", {}, LETTERS.get(name));
    if (OPERATORS.has(name)) return this.operator(OPERATORS.get(name));
    if (LARGE.has(name)) return node("mo", { class: name.endsWith("int") ? "" : "limits" }, LARGE.get(name));
    if (LIMITS.has(name))
      return node("mo", { class: "limits", movablelimits: true, lspace: "0.17em", rspace: "0.17em" }, name);
    if (FUNCTIONS.has(name)) return this.named(name);
    if (SPACES.has(name)) return space(SPACES.get(name));
    if (ACCENTS.has(name)) return this.accent(name);
    if (ALPHABETS.has(name)) return this.argumentIn(name);
    if (TEXTS.has(name))
      return node("mtext", { class: name }, this.text().replace(/\\([^a-zA-Z])/g, "$1").replace(/[\s~]/g, "\u00a0"));
    if (IGNORED.has(name)) return row();
    const size = name.match(/^([bB]igg?)[lrm]?$/)?.[1];
    if (size) return fence(this.delimiter(), { minsize: SIZES[size], maxsize: SIZES[size] });
    return this.structure(name) ?? node("mtext", { class: "unknown" }, `\\${name}`);
  }

  named(name) {
    return node("mrow", { class: "function" }, space(this.expectsOperand ? 0 : 0.17), upright(name));
  }

  structure(name) {
    switch (name) {
      case "frac": case "dfrac": case "tfrac": case "cfrac":
        return node("mfrac", name === "frac" ? {} : { displaystyle: name !== "tfrac" }, this.argument(), this.argument());
      case "binom": case "dbinom": case "tbinom":
        return fenced("(", node("mfrac", { linethickness: 0 }, this.argument(), this.argument()), ")");
      case "sqrt": {
        const index = this.optional();
        return index ? node("mroot", {}, this.argument(), index) : node("msqrt", {}, this.argument());
      }
      case "left":
        return fenced(this.delimiter(), this.table("\\right"), this.delimiter());
      case "middle":
        return fence(this.delimiter());
      case "begin":
        return this.environment();
      case "operatorname":
        this.accept("*");
        return this.named(this.text());
      case "overset": case "stackrel": case "underset": {
        const script = this.argument();
        return node(name === "underset" ? "munder" : "mover", {}, this.argument(), script);
      }
      case "xrightarrow": case "xleftarrow": {
        const below = this.optional() || row();
        return node("munderover", {}, node("mo", {}, OPERATORS.get(name.slice(1))), below, this.argument());
      }
      case "boxed": case "cancel": case "overline": case "underline":
        return node("mrow", { class: name }, this.argument());
      case "phantom":
        return node("mphantom", {}, this.argument());
      case "substack": case "mathop": case "mathbin": case "mathrel":
        return this.argument();
      case "not":
        return node("mo", {}, `${this.argument().textContent}\u0338`.normalize());
      case "mod": case "bmod":
        return node("mo", {}, "mod");
      case "pmod":
        return row(space(0.5), this.operator("("), upright("mod"), space(0.33), this.argument(), this.operator(")"));
      case "tag":
        return row(space(2), node("mtext", {}, `(${this.text()})`));
      case "color": case "textcolor": case "label": case "hspace":
        this.text();
        return space(name === "hspace" ? 1 : 0);
    }
  }
}

export function math(source, isBlock) {
  return node("math", { display: isBlock ? "block" : "inline" }, new Parser(source).table());
}
