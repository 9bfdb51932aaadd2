"""Lay a page out in headless Chromium, and ask questions of the result."""

import html
import json
import os
import re
import subprocess

from tests.execute.toolchains.installed import need

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --window-size=1200,900"
)
_PROBE = """<script>
const all = query => [...document.querySelectorAll(query)];
const middle = each => {{ const b = each.getBoundingClientRect(); return b.y + b.height / 2; }};
addEventListener("load", () => {{ document.body.dataset.answer = JSON.stringify({}); }});
</script>"""


def evaluate(page, expression):
    """The value of JavaScript, which may use `all(selector)` and `middle(element)`."""
    probed = page.with_name("probed.html")
    probed.write_bytes(page.read_bytes() + _PROBE.format(expression).encode())
    command = [need("chromium"), *_FLAGS.split(), f"--user-data-dir={page.parent / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", probed.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r'<body data-answer="([^"]*)"', dom)[1]))
