"""Chats with a release's page, and records what it left in localStorage: record_page_storage.py COMMIT MODEL.
Run it with PYTHONPATH=tests:tools."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from server.browser import Browser
from server.serving import Server, saying
from support import BUILD, ROOT, Wyrm

commit, model = sys.argv[1:]
TURNS = [
    ("Grüße 🐉 <b>\nsecond line", saying("Hmm.\n</think>\n**Hello**\n\n```c\nint x;\n```")),
    ("Count", {**saying("One two three four five six seven eight nine ten"), "max_tokens": 12}),
    ("Another chat", saying("Yes.")),
]

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", f"{commit}:src/server/page"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    files = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=files.serve_forever, daemon=True).start()
    with Server(Wyrm(BUILD / "wyrm", folder / "home"), model, "-t", 1, "--api-key", "secret") as running:
        browser = Browser(shutil.which("chromium"), folder / "profile")
        browser.call("Page.navigate", url=f"http://127.0.0.1:{files.server_port}/")
        browser.wait_for(":root[data-theme]")
        browser.tap("#open-menu")
        browser.type("[name=system]", "Be brief.")
        browser.type("[name=key]", "secret")
        browser.tap("#menu h2 button")
        browser.run("window.plainFetch = fetch")
        for i, (text, fields) in enumerate(TURNS):
            if i == 2:
                browser.tap("#new-chat")
            fields = json.dumps({**fields, "enable_thinking": i == 0})
            body = f"body && JSON.stringify({{...JSON.parse(body), ...{fields}}})"
            url = f"'{running.url}/' + url"
            browser.run(f"fetch = (url, {{body, ...rest}}) => plainFetch({url}, {{...rest, body: {body}}})")
            browser.type("#input", text)
            browser.tap("#send")
            browser.wait_for(".retry")
        stored = json.dumps(browser.run("({...localStorage})"), indent=1, sort_keys=True, ensure_ascii=False)
        browser.close()
Path(__file__).with_name(f"page_storage_{commit}.json").write_text(stored + "\n")
