"""A real Chromium, which may talk only to the server under test."""

import shutil
from contextlib import contextmanager

import requests
from playwright.sync_api import expect, sync_playwright

from tests.lab.install import install_debian

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost"


@contextmanager
def running_chromium():
    if not shutil.which("chromium"):
        install_debian(["chromium", "fonts-dejavu-core"])
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*_QUIET, _ONLY_LOOPBACK])


@contextmanager
def watched_page(chromium, url, **options):
    """Fails on a console error, a dialog, or a request to anywhere else."""
    problems = []
    with chromium.new_context(base_url=url, viewport={"width": 1440, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and problems.append((line.text, line.location["url"])))
        page.on("pageerror", lambda error: problems.append((page.url, error.message)))
        page.on("dialog", lambda dialog: (problems.append(("dialog", dialog.message)), dialog.dismiss()))
        page.on(
            "request", lambda asked: asked.url.startswith((url, "data:")) or problems.append(("outside", asked.url))
        )
        yield page
    assert problems == []


def log_in(page, password, user="admin"):
    page.goto("/admin/")
    page.get_by_label("Username").fill(user)
    page.locator("[name=password]").fill(password)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("#overview")).to_be_visible()


def admin_session(system, url=None, verify=True, user="admin", password=None):
    """Logged in to the admin, with no browser."""
    session, page = requests.Session(), f"{url or system.url}/admin/login/"
    session.trust_env, session.verify = False, verify
    session.get(page, timeout=30)
    form = {
        "username": user,
        "password": password or system.password,
        "csrfmiddlewaretoken": session.cookies["jcs_csrf"],
    }
    assert session.post(page, form, headers={"Origin": url or system.url}, timeout=30).url.endswith("/admin/")
    return session
