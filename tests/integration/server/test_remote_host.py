"""The page on an address other than loopback, where browsers withhold the APIs of secure contexts.

The test runs this module in a network namespace of its own, whose only interface is its own loopback device.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browsers import CHROMIUM, launch_browser
from tests.support.servers import start_server

ADDRESS = "192.0.2.1"  # reserved for documentation by RFC 5737
TOKEN = "a token of some length"
UNSHARE = ["unshare", "--map-root-user", "--net"]


def test_the_page_works_on_another_host(model_directory, photo_directory, read_labels):
    has_tools = CHROMIUM and shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this needs Chromium, iproute2 and permission to create a network namespace")
    script = f'ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec "$@"'
    command = [*UNSHARE, "sh", "-c", script, "sh", sys.executable, "-m", __name__, model_directory, photo_directory]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert list(read_labels().values()) == ["remote"]


def use_page_in_namespace(model_directory, photo_directory):
    arguments = model_directory, "--images", photo_directory, "--host", ADDRESS, "--token", TOKEN
    with start_server(*arguments) as (client, _), launch_browser() as browser:
        assert client.get("api/contents").status_code == 401
        page = browser.new_page()
        page.goto(str(client.base_url))
        assert not page.evaluate("isSecureContext")
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.locator(".tile img").first.click()
        page.keyboard.type("lremote\n", delay=20)
        expect(page.locator(".tile .tag")).to_have_text("remote")
        page.get_by_role("link", name="Recognise").click()
        page.set_input_files("[type=file]", Path(photo_directory, "cat-0.jpg"))
        expect(page.locator(".answer")).to_have_text("cat")
        page.reload()
        expect(page.locator(".answer")).to_have_text("cat")


if __name__ == "__main__":
    use_page_in_namespace(*sys.argv[1:])
