// TeX's commands, by what they make.

const words = (text) => text.trim().split(/\s+/);
const set = (text) => new Set(words(text));
// Each word is a name and then one character.
const symbols = (text) => new Map(words(text).map((word) => [word.slice(0, -1), word.at(-1)]));

export const LETTERS = symbols(`
  alphaα betaβ gammaγ deltaδ epsilonϵ varepsilonε zetaζ etaη thetaθ varthetaϑ iotaι kappaκ lambdaλ muμ nuν xiξ piπ varpiϖ rhoρ
  varrhoϱ sigmaσ varsigmaς tauτ upsilonυ phiϕ varphiφ chiχ psiψ omegaω GammaΓ DeltaΔ ThetaΘ LambdaΛ XiΞ PiΠ SigmaΣ UpsilonΥ
  PhiΦ PsiΨ OmegaΩ infty∞ partial∂ nabla∇ hbarℏ ellℓ Reℜ Imℑ alephℵ emptyset∅ varnothing∅ top⊤ bot⊥ angle∠ triangle△
  square□ Box□ blacksquare■ checkmark✓ degree° prime′ dagger† ldots… dots… cdots⋯ vdots⋮ ddots⋱ %% $$ ## && __`);

export const OPERATORS = symbols(`
  pm± mp∓ times× div÷ cdot⋅ ast∗ star⋆ circ∘ bullet∙ oplus⊕ ominus⊖ otimes⊗ odot⊙ cup∪ cap∩ setminus∖ backslash\\ wedge∧ land∧
  vee∨ lor∨ neg¬ lnot¬ lt< gt> le≤ leq≤ ge≥ geq≥ leqslant⩽ geqslant⩾ ne≠ neq≠ ll≪ gg≫ approx≈ sim∼ simeq≃ cong≅ equiv≡ propto∝
  triangleq≜ coloneqq≔ prec≺ succ≻ preceq⪯ succeq⪰ in∈ notin∉ ni∋ subset⊂ supset⊃ subseteq⊆ supseteq⊇ subsetneq⊊ mid∣ nmid∤
  parallel∥ perp⊥ vdash⊢ models⊨ forall∀ exists∃ nexists∄ therefore∴ because∵ colon: to→ rightarrow→ gets← leftarrow←
  leftrightarrow↔ Rightarrow⇒ Leftarrow⇐ Leftrightarrow⇔ longrightarrow⟶ longleftarrow⟵ Longrightarrow⟹ Longleftrightarrow⟺
  implies⟹ impliedby⟸ iff⟺ mapsto↦ uparrow↑ downarrow↓ rightleftharpoons⇌ hookrightarrow↪
  {{ }} lbrace{ rbrace} langle⟨ rangle⟩ lfloor⌊ rfloor⌋ lceil⌈ rceil⌉ vert| lvert| rvert| |‖ Vert‖ lVert‖ rVert‖`);

export const LARGE = symbols("sum∑ prod∏ coprod∐ bigcup⋃ bigcap⋂ bigvee⋁ bigwedge⋀ bigoplus⨁ bigotimes⨂ int∫ iint∬ iiint∭ oint∮");

export const ACCENTS = symbols(`
  hatˆ widehat^ tilde˜ widetilde~ bar¯ vec→ overrightarrow→ dot˙ ddot¨ checkˇ overbrace⏞ underbrace⏟`);

export const LIMITS = set("lim limsup liminf max min sup inf argmax argmin");
export const FUNCTIONS = set(`
  sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh coth
  log ln lg exp det dim ker deg gcd arg Pr`);
export const TEXTS = set("text textrm textnormal textsf textbf textit texttt mbox");
export const IGNORED = set("displaystyle textstyle scriptstyle nonumber notag hline limits nolimits ! rm bf it");
export const SPACES = new Map([[",", 0.17], [":", 0.22], [";", 0.28], [" ", 0.33], ["\n", 0.33], ["quad", 1], ["qquad", 2]]);

// The table's class, and its fences.
export const ENVIRONMENTS = new Map(Object.entries({
  matrix: ["matrix"], smallmatrix: ["matrix"], array: ["matrix"], pmatrix: ["matrix", "(", ")"], bmatrix: ["matrix", "[", "]"],
  Bmatrix: ["matrix", "{", "}"], vmatrix: ["matrix", "|", "|"], Vmatrix: ["matrix", "‖", "‖"], cases: ["cases", "{", ""],
}));

// Where Unicode has each alphabet's A and 0, and the letters that it had given other places before.
const BOLD = [0x1d400, 0x1d7ce];
const SCRIPT = [0x1d49c, 0, symbols("Bℬ Eℰ Fℱ Hℋ Iℐ Lℒ Mℳ Rℛ eℯ gℊ oℴ")];
export const ALPHABETS = new Map(Object.entries({
  mathrm: [], mathbf: BOLD, boldsymbol: BOLD, bm: BOLD, mathcal: SCRIPT, mathscr: SCRIPT,
  mathit: [0x1d434, 0, symbols("hℎ")], mathsf: [0x1d5a0, 0x1d7e2], mathtt: [0x1d670, 0x1d7f6],
  mathbb: [0x1d538, 0x1d7d8, symbols("Cℂ Hℍ Nℕ Pℙ Qℚ Rℝ Zℤ")], mathfrak: [0x1d504, 0, symbols("Cℭ Hℌ Iℑ Rℜ Zℨ")],
}));

export function styled(text, alphabet) {
  const [letters, digits, exceptions] = ALPHABETS.get(alphabet) ?? [];
  return text.replace(/[A-Za-z\d]/g, (one) => {
    const [first, offset] = one >= "a" ? [letters, 97 - 26] : one >= "A" ? [letters, 65] : [digits, 48];
    return exceptions?.get(one) ?? (first ? String.fromCodePoint(first + one.charCodeAt(0) - offset) : one);
  });
}
