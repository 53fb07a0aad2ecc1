"""The host's Chromium, under Playwright."""

import shutil
from contextlib import contextmanager

from tests.support.waiting import WAIT

# Chromium calls home unless told not to.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
]


@contextmanager
def launched(*names):
    """No name resolves but `names`, in case a test goes wrong, and those only to 127.0.0.1."""
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    expect.set_options(timeout=WAIT * 1000)
    rules = [*(f"MAP {name} 127.0.0.1" for name in names), "MAP * ~NOTFOUND", "EXCLUDE 127.0.0.1"]
    arguments = [*QUIET, f"--host-resolver-rules={', '.join(rules)}"]
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=arguments)
        yield started
        started.close()
