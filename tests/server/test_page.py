"""The chat page on a screen of 390 x 844. Each test's server is another origin, with storage of its own."""

import base64
import io
import json
import random
import re
import shutil
import threading
from pathlib import Path

import pytest
from embed import tiny_encoders
from hub.conftest import hub  # noqa: F401
from PIL import Image
from server.browser import Browser
from server.serving import eventually, install, saying, states
from vision import tiny_projectors

HTML = '<img src="/marker" onerror="document.title=1"><script>document.title=1</script>'
CODE = f"print('{'long ' * 30}')\n{HTML}"
REPLY = f"""Hmm.
</think>
# Title
Some **bold**, *slanted* and `coded` snake_case_words. {HTML}
[bad](javascript:alert(1)) ![picture](/marker)

1. one
   - inner
2. two

| a | b |
|---|---|
| 1 | 2 |

```python
{CODE}
```"""
SAID = ".said, .body"
LAST = "article:last-child"
# What a reply becomes, as outline() spells it.
FORMS = {
    r"$x_1^{2}$": "p(math(msubsup(x 1 2)))",
    r"\(\frac12 - \sqrt[3]{a}\)": "p(math(mfrac(1 2) − mroot(a 3)))",
    r"$ 3.14 \le \pi $": "p(math(3.14 ≤ π))",
    r"$\mathbb{R}^n \not\in \mathbf{v}_1$": "p(math(msup(ℝ n) ∉ msub(𝐯 1)))",
    r"the $n$th $f'$": "p(the math(n) th math(msup(f ′)))",
    "Sum:\n$$\n\\sum_{i=1}^n a\n- b\n$$\nDone": "p(Sum:) span(math(munderover(∑ i = 1 n) a − b)) p(Done)",
    r"\[ \left( \hat{x} \right] \]": "span(math(( mover(x ˆ) ]))",
    r"$$\begin{bmatrix} 1 & 2 \\[2pt] 3 & 4 \\ \end{bmatrix}$$": (
        "span(math([ mtable(mtr(mtd(1) mtd(2)) mtr(mtd(3) mtd(4))) ]))"
    ),
    "\\begin{align*}\na &= b\n\\end{align*}": "span(math(mtable(mtr(mtd(a) mtd(= b)))))",
    r"$\text{<b>\%} \href{javascript:1}{x}$": r"p(math(<b>% \href j a v a s c r i p t : 1 x))",
    "$$\\frac{a}{\n\nText": "span(math(mfrac(a))) p(Text)",
    "$5 and $10, or $5-$7; 3 $ or 4 $": "p($5 and $10, or $5-$7; 3 $ or 4 $)",
    "$HOME/$USER and `$a$`": "p($HOME/$USER and code($a$))",
    "[a](https://a.test/b_(c))": "p(a[https://a.test/b_(c)](a))",
    "<mailto:b@c.test>": "p(a[mailto:b@c.test](mailto:b@c.test))",
    "(see http://a.test/b_c_d).": "p((see a[http://a.test/b_c_d](http://a.test/b_c_d) ).)",
    "![**a**](https://a.test/b.png)": "p(a[https://a.test/b.png](strong(a)))",
    "[a](data:text/html,b) [c](//a.test) <file:///d>": "p([a](data:text/html,b) [c](//a.test) <file:///d>)",
}
OUTLINE = """{
    const all = (nodes) => [...nodes].map(outline).filter((part) => part !== "").join(" ");
    const outline = (node) => {
        if (node.data !== undefined) return node.data.trim();
        const inside = all(node.childNodes);
        if (/^m(row|i|n|o|text|space)$/.test(node.localName)) return inside;
        return `${node.localName}${node.rel === "noreferrer" ? `[${node.href}]` : ""}(${inside})`;
    };
    import("/page/markdown.js").then(({markdown}) => TEXTS.map((text) => all(markdown(text))));
}"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("Chromium is not installed")
    opened = Browser(executable, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture
def browser(chromium):
    chromium.faults.clear()
    yield chromium
    origin = chromium.run("sessionStorage.clear(); origin")
    chromium.call("Page.navigate", url="about:blank")
    chromium.call("Storage.clearDataForOrigin", origin=origin, storageTypes="all")
    assert chromium.faults == []


def steer(browser, **fields):
    """Adds fields to the page's requests, so that the reply is known. The last one stays in `asked`."""
    browser.run(f"""window.plainFetch ??= fetch; fetch = (url, options) => {{
        if (!url.endsWith("completions")) return plainFetch(url, options);
        window.asked = {{...JSON.parse(options.body), ...{json.dumps(fields)}}};
        return plainFetch(url, {{...options, body: JSON.stringify(asked)}});
    }}""")


def send(browser, text, **fields):
    steer(browser, **fields)
    browser.type("#input", text)
    browser.tap("#send")


def exchange(browser, text, reply, **fields):
    send(browser, text, **saying(reply), **fields)
    browser.wait_for("#send")
    assert browser.texts(SAID)[-2:] == [text, reply], browser.texts("#notice")


def asked(browser):
    return [(message["role"], message["content"]) for message in browser.run("asked.messages")]


def stored(browser):
    """Each chat's messages, newest first."""
    chats = browser.run("import('/page/store.js').then((store) => store.listChats())")
    return [[{k: v for k, v in m.items() if v != {} and v is not None} for m in c["messages"]] for c in chats]


def contents(browser):
    return [[message["content"] for message in chat] for chat in stored(browser)]


def exported(browser, button):
    browser.run("window.file = null; URL.createObjectURL = (blob) => (window.file = blob, 'javascript:')")
    browser.run("HTMLAnchorElement.prototype.click = () => {}")
    browser.tap(button)
    return eventually(lambda: browser.run("file?.text()"))


def answer_dialogs(browser, text):
    browser.run(f"prompt = confirm = () => {text!r}")


def wait_for_device(browser, device="cpu"):
    eventually(lambda: "".join(browser.texts("#device")).startswith(f"{device} · "))


def check_markdown(browser):
    send(browser, "<b>Hello</b>", **saying(REPLY))
    browser.wait_for(".again")
    assert browser.texts(".said") == ["<b>Hello</b>"]
    assert browser.texts(".body :is(h1, strong, em, p code, ol ul li, td)") == [
        *("Title", "bold", "slanted", "coded", "inner", "1", "2")
    ]
    assert browser.texts("pre") == [CODE] and HTML in browser.texts(".body p")[0]
    assert browser.run("document.querySelectorAll('main :is(img, script, a, b)').length") == 0
    assert browser.texts("details") == ["ReasoningHmm."]
    assert "tokens/s" in browser.texts(".assistant > .bar")[0]
    assert browser.run("[document.documentElement.scrollWidth, messages.scrollWidth]") == [390, 390]
    browser.run("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    browser.tap(".code .copy")
    assert browser.run("copied") == CODE


def check_maths_and_links(browser):
    def outlines(texts):
        return browser.run(OUTLINE.replace("TEXTS", json.dumps(texts)))

    assert dict(zip(FORMS, outlines(list(FORMS)), strict=True)) == FORMS
    # A reply is drawn at every length, and a model may repeat itself without end.
    starts = [text[:end] for text in FORMS for end in range(1, len(text))]
    loops = ["$$" + unit * 3000 for unit in ("{", "x^", r"\sqrt", r"\left(", r"\begin{a}", "}&")]
    assert all(outlines(starts + loops))


def check_stop_and_errors(browser, running):
    running.hold()
    send(browser, "Go on", ignore_eos=True)
    eventually(lambda: re.fullmatch(r"Reading \d+ of \d+ tokens", "".join(browser.texts("#progress-text"))))
    running.allow(int(running.metric("n_decode_total")) + 40)
    eventually(lambda: "tokens/s" in "".join(browser.texts(f"{LAST} > .bar")))
    browser.run("Object.defineProperty(document, 'hidden', {value: true}); document.onvisibilitychange()")
    assert stored(browser)[0][-1]["ending"] == "unfinished"  # as a tab that is then killed leaves it
    browser.tap("#stop")
    eventually(lambda: "stopped" in browser.texts(".assistant > .bar")[-1])
    eventually(lambda: running.metric("requests_processing") == 0)
    send(browser, "Not lost", temperature="hot")
    assert "'temperature'" in browser.wait_for("#notice")[0]
    assert browser.run("input.value") == "Not lost"


def check_history_and_drafts(browser, running):
    assert len(stored(browser)[0]) == 4
    browser.open(running.url)
    assert browser.texts("pre") == [CODE] and browser.run("input.value") == "Not lost"
    browser.tap("#new-chat")
    browser.expect("article")
    assert browser.run("input.value") == ""
    browser.tap("#open-menu")
    browser.tap("#chats .name")
    browser.expect("pre", CODE)
    assert browser.run("input.value") == "Not lost"


def check_home_screen(browser, running):
    assert browser.call("Page.getInstallabilityErrors")["installabilityErrors"] == []
    start = browser.call("Page.getAppManifest")["manifest"]["startUrl"]
    installed = (
        "{const plain = matchMedia; matchMedia = (query) => plain(query.replace('standalone', 'browser'))}"
    )
    added = browser.call("Page.addScriptToEvaluateOnNewDocument", source=installed)
    browser.open(start)
    browser.call("Page.removeScriptToEvaluateOnNewDocument", **added)
    wait_for_device(browser, "ref")
    eventually(
        lambda: browser.run("navigator.serviceWorker.ready.then(() => caches.match('./')).then(Boolean)")
    )
    running.release()
    assert running.stop() == 0
    browser.open(start)
    assert browser.texts("pre") == [CODE] and "cannot be reached" in browser.texts("#device")[0]


def test_the_page(gated, browser):
    running = gated("--api-key", "secret", "--reasoning", "on", "-dev", "ref")
    running.release()
    running.headers = {"x-api-key": "secret"}
    browser.open(running.url)
    assert "API key" in browser.texts("#device")[0]
    browser.type("#key", "secret")
    browser.tap("#key-form button")
    wait_for_device(browser, "ref")
    check_markdown(browser)
    check_maths_and_links(browser)
    check_stop_and_errors(browser, running)
    check_history_and_drafts(browser, running)
    backgrounds = set()
    for scheme in "dark", "light":
        browser.prefer(scheme)
        backgrounds.add(browser.run("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert running.send("/page/absent.js").status == 404
    check_home_screen(browser, running)
    assert not any("unknown route" in line for line in running.log)


def check_regenerating(browser, running):
    before = stored(browser)
    steer(browser, temperature="hot")
    browser.tap(".again")
    assert "'temperature'" in browser.wait_for("#notice")[0]
    assert browser.texts(".body")[-1] == "Reply 5" and stored(browser) == before
    running.hold()
    steer(browser)
    browser.tap(".again")
    eventually(lambda: running.metric("requests_processing") == 1)
    browser.open(running.url)
    assert browser.texts(".body")[-1] == "Reply 5" and stored(browser) == before
    running.release()
    steer(browser, **saying("Better"))
    browser.tap(".again")
    eventually(lambda: contents(browser)[0][-1] == "Better")


def check_overflow(browser):
    def reply_to(text):
        exchange(browser, text, "Done")
        return stored(browser)[0][-1]

    crowded = reply_to("B" * 150)  # it fits, but leaves too little for a reply
    assert "messages were dropped" in browser.texts(".note")[-1]
    prompt = crowded["timings"]["prompt_n"] + crowded["timings"]["cache_n"]
    assert prompt < 640
    assert browser.texts("#context-text") == [f"{prompt + crowded['timings']['predicted_n']} / 1,024"]
    assert reply_to("Short")["dropped"] == crowded["dropped"] > 0
    assert reply_to("C" * 900)["dropped"] == len(stored(browser)[0]) - 2
    before = contents(browser)
    send(browser, "D" * 1100)
    assert "exceeds the available context" in browser.wait_for("#notice")[0]
    assert contents(browser) == before and len(browser.texts("article")) == 18
    assert browser.run("input.value") == "D" * 1100


def test_a_stored_chat_outlives_failures_and_the_context(gated, browser):
    running = gated("--api-key", "a&b c", "-c", 1024)
    running.release()
    running.headers = {"x-api-key": "a&b c"}
    browser.open(running.log[-2].rsplit(" ", 1)[1])
    wait_for_device(browser)
    assert browser.run("location.href") == running.url + "/"
    messages = []
    for turn in range(6):
        reply = {"role": "assistant", "content": f"Reply {turn}", "reasoning_content": ""}
        messages += [{"role": "user", "content": "A" * 90}, reply]
    browser.run(f"localStorage['wyrm.1.chat.1'] = {json.dumps(json.dumps({'id': 1, 'messages': messages}))}")
    browser.open(running.url)
    browser.tap("#open-menu")
    browser.tap("#chats .name")
    browser.expect(SAID, *(message["content"] for message in messages))
    check_regenerating(browser, running)
    check_overflow(browser)


def check_the_list(browser, wyrm, tool_model, tmp_path):
    browser.tap("#open-menu")
    browser.expect("#chats strong", "Another chat", "Grüße 🐉 <b>\nsecond line")
    browser.type("#search", "THREE grüße")
    assert browser.texts("#chats mark") == ["three"]
    answer_dialogs(browser, "<i>Named")
    browser.tap("#chats .more")
    browser.tap(".rename")
    browser.expect("#chats strong", "<i>Named")
    browser.tap("#chats .more")
    text = exported(browser, ".markdown")
    assert text.startswith("# <i>Named\n\n## System\n\nBe brief.\n\n## You\n\nGrüße") and "int x;" in text
    (tmp_path / "chat.json").write_text(exported(browser, ".json"))
    lines = f"/load {tmp_path}/chat.json\n/save {tmp_path}/again.json\n".encode()
    wyrm("chat", tool_model, "-dev", "cpu", "-t", 1, "--no-server", stdin=lines)
    again = json.loads((tmp_path / "again.json").read_text())["messages"]
    assert [message["content"] for message in again] == ["Be brief.", *contents(browser)[1]]
    assert "# Another chat" in exported(browser, "#export-all")
    browser.tap("#chats .name")


def check_changing_messages(browser):
    browser.expect("#next", "Continue")
    steer(browser, **saying("our"))
    browser.tap("#next button")
    browser.expect(f"{LAST} .body, #next button", "One two three four")
    assert asked(browser)[0] == ("system", "Be brief.") and asked(browser)[-1] == (
        "assistant",
        "One two three f",
    )
    whole = contents(browser)[0]
    browser.tap(".edit")
    browser.type("#edited", "Changed")
    steer(browser, **saying("Anew"))
    browser.tap("#resend")
    eventually(lambda: contents(browser)[0] == ["Changed", "Anew"])
    browser.tap("#notice .plain")
    eventually(lambda: contents(browser)[0] == whole)
    browser.tap(f"{LAST} .edit")
    browser.type("#edited", "Mine")
    browser.tap("#keep-edit")
    browser.tap(".assistant .remove")
    assert contents(browser)[0] == [whole[0], "Count", "Mine"] == browser.texts(SAID)


def check_system_prompts(browser, running):
    def open_settings():
        browser.tap("#open-menu")
        browser.tap("#open-settings")

    browser.tap("#new-chat")
    open_settings()
    for name, text in ("Pirate", "Say arr."), ("Poet", "Rhyme."):
        browser.type("[name=system]", text)
        answer_dialogs(browser, name)
        browser.tap("#save-prompt")
    browser.open(running.url)
    open_settings()
    browser.tap("#delete-prompt")
    assert browser.run("[...prompts.options].map((o) => o.text)") == ["None", "Pirate", "Not saved"]
    browser.run("prompts.selectedIndex = 1; prompts.dispatchEvent(new Event('input', {bubbles: true}))")
    browser.tap("#settings [data-closes]")
    exchange(browser, "Hi", "Arr")
    assert asked(browser) == [("system", "Say arr."), ("user", "Hi")]


def test_the_last_releases_chats_open_whole_and_can_be_changed(serve, browser, wyrm, tool_model, tmp_path):
    recorded = json.loads(Path(__file__).with_name("page_storage_2f33ce4.json").read_text())
    old = [json.loads(text)["messages"] for key, text in reversed(recorded.items()) if ".chat." in key]
    running = serve("--api-key", "secret")
    browser.open(running.url)
    for _ in range(2):  # the second time as a tab of that release would write them again
        browser.run(f"Object.assign(localStorage, {json.dumps(recorded)}, {{'wyrm.1.chat.2': '{{'}})")
        browser.run("sessionStorage.clear()")
        browser.open(running.url)
        assert stored(browser) == old and browser.texts(SAID) == ["Another chat", "Yes."]
        assert sorted(browser.run("Object.keys(localStorage)")) == ["wyrm.1.chat.2", "wyrm.1.settings"]
    check_the_list(browser, wyrm, tool_model, tmp_path)
    check_changing_messages(browser)
    check_system_prompts(browser, running)


def check_two_tabs(browser, running):
    exchange(browser, "First", "One")
    first = browser.session
    browser.new_tab()
    second = browser.session
    browser.open(running.url)
    exchange(browser, "Second", "Two")
    shared = ["First", "One", "Second", "Two"]
    browser.session = first
    browser.expect(SAID, *shared)
    running.hold()
    send(browser, "Here", **saying("Three"))
    browser.session = second
    browser.expect(SAID, *shared, "Here")
    send(browser, "There", **saying("Four"))
    assert contents(browser)[:-1] == [[*shared, "Here", "There"]]
    running.release()
    both = [[*shared, "Here", "There", "Four"], [*shared, "Here", "Three"]]
    eventually(lambda: sorted(contents(browser)[:-1]) == both)
    browser.call("Page.close")
    browser.session = first
    assert "both versions are kept" in browser.wait_for("#notice")[0]


def check_full_storage(browser, running):
    """Comes first, since Chromium goes on for a while with the room that it has once found."""
    browser.call("Storage.overrideQuotaForOrigin", origin=running.url, quotaSize=1)
    browser.open(running.url)
    for text in "No room", "Nor here":
        exchange(browser, text, "Kept")
        assert "storage is full" in browser.wait_for("#unsaved")[0]
        browser.tap("#new-chat")
        browser.expect("article")
    browser.tap("#open-menu")
    browser.expect("#chats strong", "Nor here", "No room")
    browser.tap("#chats .more")
    assert "Kept" in exported(browser, ".json")
    browser.call("Storage.overrideQuotaForOrigin", origin=running.url)
    answer_dialogs(browser, "yes")
    browser.tap(".options .warning")
    browser.expect("#chats strong, #unsaved", "No room")
    browser.open(running.url)
    assert contents(browser) == [["No room", "Kept"]]


def test_two_tabs_and_full_storage_lose_nothing(gated, browser):
    running = gated()
    running.release()
    check_full_storage(browser, running)
    check_two_tabs(browser, running)


def check_downloading(browser, running, hub, data):  # noqa: F811
    hub.add_repo("some/Tiny-GGUF", {"tiny-Q8_0.gguf": data})
    seen = threading.Event()
    hub.midway = lambda: hub.requests[-1].path.endswith(".gguf") and seen.wait()
    browser.tap("#first-model")
    browser.tap("#catalog .download")
    assert "SmolLM2" in browser.wait_for("#models #notice")[0]  # this hub lacks it
    browser.type("#pull-name", "some/Tiny-GGUF")
    browser.tap("#pull-form button")
    eventually(lambda: 0 < browser.run("document.getElementById('pull-progress').position") < 1)
    browser.tap("#stop-pull")
    eventually(lambda: any("/api/pull 499" in line for line in running.log))
    seen.set()
    browser.tap("#notice .plain")
    browser.expect("#model, dialog[open]", "some/Tiny-GGUF:Q8_0")
    exchange(browser, "Hello", "Hi")
    assert states(running)["some/Tiny-GGUF:Q8_0"] == "loaded"


def check_photos(browser, running, tmp_path):
    photo, exif = Image.new("RGB", (2400, 1200), "red"), Image.Exif()
    exif[0x112] = 6  # the camera was held upright
    photo.save(tmp_path / "photo.jpg", exif=exif)
    (tmp_path / "photo.heic").write_bytes(b"\0\0\0\x18ftypheic")
    browser.choose_files("#photo", tmp_path / "photo.heic")
    assert "photo.heic: this browser cannot read" in browser.wait_for("#notice")[0]
    browser.choose_files("#photo", tmp_path / "photo.jpg")
    browser.expect("#notice span", "some/Tiny-GGUF:Q8_0 cannot read images.")
    browser.tap("#notice .plain")
    browser.expect("#installed .name:enabled strong", "eyes", "some/Tiny-GGUF:Q8_0")
    browser.tap("#installed .name:enabled")
    stored(browser)  # waits for the draft to be written
    browser.open(running.url)
    browser.wait_for("#attached img")
    exchange(browser, "What is it?", "Red")
    sent = asked(browser)[-1]
    assert browser.run("asked.model") == "eyes" and stored(browser)[0][-1]["timings"]["image_n"] > 0
    shrunk = Image.open(io.BytesIO(base64.b64decode(sent[1][0]["image_url"]["url"].split(",")[1])))
    assert shrunk.size == (1000, 2000) and not shrunk.getexif()
    browser.open(running.url)
    exchange(browser, "Sure?", "Yes")
    assert asked(browser)[-3] == sent and stored(browser)[0][-1]["timings"]["image_n"] == 0
    noise = Image.frombytes("RGB", (850, 850), random.Random(1).randbytes(850 * 850 * 3))
    noise.save(tmp_path / "noise.bmp")
    for text in "One fits a body", "Two do not":
        browser.choose_files("#file", tmp_path / "noise.bmp")
        browser.wait_for("#send:enabled")
        exchange(browser, text, "Noise")
    assert browser.texts(".note") == ["The first 8 messages were dropped to fit."]


def test_models_are_downloaded_chosen_and_shown_photos(serve, browser, wyrm, hub, tool_model, tmp_path):  # noqa: F811
    running = serve("--image-max-tokens", 16, "--max-body", 1, model=None)
    browser.open(running.url)
    check_downloading(browser, running, hub, tool_model.read_bytes())
    model, projector = tiny_projectors.write_pair("qwen3vl_merger", tmp_path)
    shutil.copy(projector, Path(install(wyrm.home, "eyes", model)).with_suffix(".mmproj"))
    check_photos(browser, running, tmp_path)
    browser.tap("#open-models")
    answer_dialogs(browser, "yes")
    browser.wait_for("#catalog li")
    browser.tap("#installed .current .remove")
    browser.expect("#model", "some/Tiny-GGUF:Q8_0")
    assert "eyes" not in states(running)


def test_files_are_read_whole_or_searched(serve, browser, tmp_path):
    embedder = tiny_encoders.BUILDERS["nomic-bert"]().write(tmp_path / "embedder.gguf")
    running = serve("--embedder", embedder, "-c", 4096, "--passages", 2)
    (tmp_path / "a&b.txt").write_text("The gate is green.", "utf-16")
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    lines = [f"Line {i} says nothing at all of any use." for i in range(200)]
    lines[20], lines[170] = "The zebra is called Quill.", "The walrus is called Jasper."
    (tmp_path / "long.md").write_text("\n\n".join(lines))
    browser.open(running.url)
    browser.choose_files("#file", tmp_path / "a&b.txt", tmp_path / "binary")
    assert "binary" in browser.wait_for("#notice")[0]
    browser.expect("#attached .chip", "a&b.txt")
    exchange(browser, "Colour?", "Green")
    (whole,) = asked(browser)
    assert "The gate is green." in whole[1] and browser.texts(".note, .user .chip") == ["a&b.txt"]
    browser.choose_files("#file", tmp_path / "long.md")
    browser.wait_for("#send:enabled")
    exchange(browser, "zebra", "Quill")
    assert asked(browser)[0] == whole and "Quill" in asked(browser)[-1][1]
    assert "Jasper" not in asked(browser)[-1][1]
    assert re.search(r"searched.*\nlong.md, lines \d", browser.texts(".note")[0])
    browser.open(running.url)
    exchange(browser, "walrus", "Jasper")
    assert "Jasper" in asked(browser)[-1][1] and "searched" in browser.texts(f"{LAST} .note")[0]
