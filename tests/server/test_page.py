"""The chat page on a screen of 390 x 844."""

import json
import re
import shutil

import pytest
from server.browser import Browser
from server.serving import eventually, saying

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


@pytest.fixture
def browser(tmp_path):
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("Chromium is not installed")
    opened = Browser(executable, tmp_path / "profile")
    yield opened
    opened.close()


def steer(browser, **fields):
    """Adds fields to the page's requests, so that the reply is known."""
    extend = f"JSON.stringify(Object.assign(JSON.parse(body), {json.dumps(fields)}))"
    browser.run("window.plainFetch ??= fetch")
    browser.run(f"fetch = (url, {{body, ...rest}}) => plainFetch(url, {{...rest, body: body && {extend}}})")


def send(browser, text, **fields):
    steer(browser, **fields)
    browser.type("#input", text)
    browser.tap("#send")


def check_key(browser):
    eventually(lambda: "API key" in "".join(browser.texts("#device")))
    browser.tap("#open-menu")
    browser.type("[name=key]", "secret")
    browser.tap("#menu h2 button")
    eventually(lambda: "".join(browser.texts("#device")).startswith("ref · "))


def check_markdown(browser):
    send(browser, "<b>Hello</b>", **saying(REPLY))
    browser.wait_for(".retry")
    assert browser.texts(".user") == ["<b>Hello</b>"]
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


def check_stop_and_errors(browser, running):
    running.hold()
    send(browser, "Go on", ignore_eos=True)
    eventually(lambda: re.fullmatch(r"Reading \d+ of \d+ tokens", "".join(browser.texts("#progress-text"))))
    running.allow(int(running.metric("n_decode_total")) + 40)
    eventually(lambda: "tokens/s" in browser.texts(".assistant > .bar")[-1])
    browser.tap("#stop")
    eventually(lambda: "stopped" in browser.texts(".assistant > .bar")[-1])
    eventually(lambda: running.metric("requests_processing") == 0)
    send(browser, "Not lost", temperature="hot")
    assert "'temperature'" in browser.wait_for("#error")[0]
    assert browser.run("input.value") == "Not lost"


def check_history(browser, running):
    browser.open(running.url)
    assert browser.texts("pre") == [CODE]
    browser.tap("#new-chat")
    assert browser.texts("article") == []
    browser.tap("#open-menu")
    browser.tap("#chats .name")
    assert browser.texts("pre") == [CODE]


def stored_chat(browser):
    return json.loads(browser.run("localStorage['wyrm.1.chat.1']"))["messages"]


def check_retry(browser, running):
    before = stored_chat(browser)
    steer(browser, temperature="hot")
    browser.tap(".retry")
    assert "'temperature'" in browser.wait_for("#error")[0]
    assert browser.texts(".body")[-1] == "Reply 5" and stored_chat(browser) == before
    running.hold()
    steer(browser)
    browser.tap(".retry")
    eventually(lambda: running.metric("requests_processing") == 1)
    browser.open(running.url)
    assert browser.texts(".body")[-1] == "Reply 5" and stored_chat(browser) == before
    running.release()
    steer(browser, **saying("Better"))
    browser.tap(".retry")
    eventually(lambda: stored_chat(browser)[-1]["content"] == "Better")


def check_overflow(browser):
    def reply_to(text):
        count = len(stored_chat(browser))
        send(browser, text, **saying("Done"))
        eventually(lambda: len(stored_chat(browser)) == count + 2)
        return stored_chat(browser)[-1]

    crowded = reply_to("B" * 150)  # it fits, but leaves too little for a reply
    assert "messages were dropped" in browser.texts(".assistant > .bar")[-1]
    assert crowded["timings"]["prompt_n"] + crowded["timings"]["cache_n"] < 640
    assert reply_to("Short")["dropped"] == crowded["dropped"] > 0
    assert reply_to("C" * 900)["dropped"] == len(stored_chat(browser)) - 2
    before = stored_chat(browser)
    send(browser, "D" * 1100)
    assert "exceeds the available context" in browser.wait_for("#error")[0]
    assert stored_chat(browser) == before and len(browser.texts("article")) == 18
    assert browser.run("input.value") == "D" * 1100


def test_a_stored_chat_outlives_failures_and_the_context(gated, browser):
    running = gated("--api-key", "a&b c", "-c", 1024)
    running.release()
    running.headers = {"x-api-key": "a&b c"}
    browser.open(running.log[-2].rsplit(" ", 1)[1])
    eventually(lambda: "".join(browser.texts("#device")).startswith("cpu · "))
    assert browser.run("location.href") == running.url + "/"
    messages = []
    for turn in range(6):  # as version 1 was first written
        reply = {"role": "assistant", "content": f"Reply {turn}", "reasoning_content": ""}
        messages += [{"role": "user", "content": "A" * 90}, reply]
    browser.run(f"localStorage['wyrm.1.chat.1'] = {json.dumps(json.dumps({'id': 1, 'messages': messages}))}")
    browser.tap("#open-menu")
    browser.tap("#chats .name")
    assert browser.texts(".user, .body") == [message["content"] for message in messages]
    check_retry(browser, running)
    check_overflow(browser)
    assert browser.faults == []


def test_the_page(gated, browser):
    running = gated("--api-key", "secret", "--reasoning", "on", "-dev", "ref")
    running.release()
    running.headers = {"x-api-key": "secret"}
    browser.open(running.url)
    check_key(browser)
    check_markdown(browser)
    check_stop_and_errors(browser, running)
    check_history(browser, running)
    backgrounds = set()
    for scheme in "dark", "light":
        browser.prefer(scheme)
        backgrounds.add(browser.run("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert browser.faults == [] and not any("marker" in line for line in running.log)
