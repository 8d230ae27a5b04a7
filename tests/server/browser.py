"""Headless Chromium as a phone, driven over its debugging pipe. It can resolve no name."""

import base64
import json
import os
import select
import subprocess

from server.serving import eventually
from support import PATIENCE


class Browser:
    def __init__(self, executable, profile):
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--remote-debugging-pipe",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--renderer-process-limit=1",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile}",
        ]
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", executable, *flags]
        self.process = subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.pending, self.count, self.session, self.faults = b"", 0, {}, []
        self.new_tab()

    def new_tab(self):
        """Calls go to the tab in `session`, which is now this one."""
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Runtime", "Page", "Log":
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=390, height=844, deviceScaleFactor=1, mobile=True
        )
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def receive(self):
        while b"\0" not in self.pending:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium is silent"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has exited"
            self.pending += more
        message, self.pending = self.pending.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.count += 1
        command = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self.receive()).get("id") != self.count:
            is_blocked = message.get("params", {}).get("entry", {}).get("source") == "security"
            if message.get("method") == "Runtime.exceptionThrown" or is_blocked:
                self.faults.append(message)
        assert "error" not in message, message
        return message["result"]

    def run(self, script):
        done = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True, userGesture=True
        )
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def texts(self, selector):
        """Of the elements that are visible."""
        found = f"[...document.querySelectorAll({selector!r})]"
        return self.run(f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent)")

    def wait_for(self, selector):
        return eventually(lambda: self.texts(selector))

    def expect(self, selector, *texts):
        try:
            eventually(lambda: self.texts(selector) == list(texts))
        except AssertionError:
            assert self.texts(selector) == list(texts), self.texts("#notice")

    def open(self, url):
        self.run("document.body.ariaBusy = true")  # so that only the new page is ready
        self.call("Page.navigate", url=url)
        self.wait_for("body[aria-busy=false]")

    def tap(self, selector):
        """Fails if a finger could not reach it. A message shows its buttons once it has the focus."""
        self.wait_for(selector)
        assert self.run(f"""{{
            const target = document.querySelector({selector!r});
            target.closest("article")?.focus();
            target.scrollIntoView({{block: "nearest"}});
            const {{x, y, width, height}} = target.getBoundingClientRect();
            const reached = target.contains(document.elementFromPoint(x + width / 2, y + height / 2));
            target.click();
            reached && Math.min(width, height) >= 24;
        }}"""), selector

    def choose_files(self, selector, *paths):
        found = self.call("Runtime.evaluate", expression=f"document.querySelector({selector!r})")["result"]
        self.call("DOM.setFileInputFiles", objectId=found["objectId"], files=list(map(str, paths)))

    def type(self, selector, text):
        """In place of what the field had."""
        self.run(f"document.querySelector({selector!r}).focus(); document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.wait_for(f":root[data-theme={scheme}]")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self.process.terminate()
        self.process.communicate()
