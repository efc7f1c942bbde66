"""Single sign-on and `jcs login --browser`, with a real provider and Chromium."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import running_chromium
from tests.support.provider import running_provider
from tests.support.system import JCS, System, user_environment

pytestmark = pytest.mark.slow


def test_a_newcomer_logs_a_command_line_in_through_the_provider_and_runs_a_job(tmp_path):
    laptop = user_environment(tmp_path / "laptop") | {"JCS_HOME": str(tmp_path / "none"), "BROWSER": "true"}
    with (
        running_provider() as provider,
        System(tmp_path, **provider.settings) as system,
        running_chromium() as chromium,
    ):
        provider.set_account("7", preferred_username="ada", groups=["lab"])
        system.client.apply({"kind": "Project", "name": "default", "groups": {"lab": "member"}})
        page = chromium.new_page()
        page.route("https://**", lambda route: route.abort())  # The provider's page asks for a stylesheet.
        command = [JCS, "login", system.url, "--browser"]
        login = subprocess.Popen(command, env=laptop, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        try:
            url, code = re.fullmatch(r"Open (\S+) and enter the code (\S+)\n", login.stderr.readline()).groups()
            page.goto(url)
            page.get_by_role("link", name="Use single sign-on").click()
            page.get_by_placeholder("sub").fill("7")
            page.get_by_role("button", name="Authorize").click()
            page.get_by_label("Code").fill(code)
            page.get_by_role("button", name="Continue").click()
            expect(page.get_by_text("Log in a command line as ada?")).to_be_visible()
            assert login.poll() is None
            page.get_by_role("button", name="Confirm").click()

            assert login.communicate(timeout=60)[0] == f"Logged in to {system.url} as ada\n"
        finally:
            login.kill()
        subprocess.run(
            [JCS, "run", "--name", "first", "--wait", "--", "true"], env=laptop, cwd=tmp_path / "laptop", check=True
        )
        expect(page.get_by_role("row", name="first succeeded")).to_be_visible()
