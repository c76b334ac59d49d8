"""Opens a page in Chromium, with no network."""

import json
import os
import shutil
import subprocess
from urllib.parse import unquote


def probed(page, folder, dark=False):
    """The page is to put URL-encoded JSON between two `PROBED`, and this returns it."""
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "Install Chromium, or set CHROMIUM to its path."
    (file := folder / "page.html").write_text(page, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    flags += [f"--user-data-dir={folder}/profile", f"--blink-settings=preferredColorScheme={int(not dark)}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run([browser, *flags, file.as_uri()], capture_output=True, timeout=120).stdout
    return json.loads(unquote(shown.decode().split("PROBED")[1]))
