import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.feeds import digital_numbers
from tests.support.processes import running
from tests.support.servers import program

MARKUP = "</title></svg><img src=x id=injected>\"'<script>document.title='ran'</script>"
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def browser():
    binary = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=binary, args=OFFLINE, chromium_sandbox=os.geteuid() != 0)


def test_the_page_shows_the_daemon_and_searches_by_a_click(browser, trained, tmp_path):
    trained.add(MARKUP)
    trained.add(f"broken {MARKUP}", digital_numbers(0)[:2])
    (tmp_path / "token").write_text("sesame")
    trained.configure(embeddings=True, serve={"token": {"file": "token"}})
    with running(trained.config_file) as daemon:
        daemon.wait_for("now serving v0003")
        daemon.wait_for("searches now use")
        page = browser.new_page(http_credentials={"username": "", "password": "sesame"})
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(daemon.url)
        expect(page.locator("#health")).to_contain_text("3 stored, 0 pending, 1 quarantined")
        expect(page.locator("#quarantine dt")).to_contain_text(f"broken {MARKUP}")
        assert page.locator(".scene title").all_text_contents() == ["scene-1", "scene-2", MARKUP]
        assert page.locator(".reason").all_text_contents() == [*["it was full"] * 3, "still open"]
        expect(page.locator("#versions .good")).to_contain_text("v0003")
        assert page.locator("#curves polyline").count() == 3 + 2 + 2

        chip = page.locator("#chips img").last
        name = chip.get_attribute("alt")
        chip.click()
        expect(page.locator(".matches a")).to_have_count(10)
        expect(page.locator(".matches img").first).to_have_attribute("alt", name)
        assert page.locator(".match").count() == 10
        assert page.evaluate("[...document.images].every(image => image.naturalWidth === 16)")
        page.get_by_label("Longitude and latitude").fill(MARKUP)
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("is no coordinate")
        assert (page.title(), page.locator("#injected, script").count()) == ("stream-cssl", 0)

        page.get_by_text("API").click()
        expect(page.locator(".opblock-summary-path").first).to_contain_text("/v1/embed")
        assert all(url.startswith((daemon.url, "data:")) for url in requested)
        assert not complaints
        daemon.stop()
