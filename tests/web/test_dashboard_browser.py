"""The dashboard in Chromium."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from benchmarks.dashboard import chromium
from gearshift.ledger import feedback, record_metric, schema
from tests.conftest import require
from tests.helpers import EASY
from tests.ledger.common import rows
from tests.web.dashboards import CONFIG, PAGES, command, converse, serving
from tests.web.serving import served

MARKUP = "\"'></textarea></svg><img src=x class=planted><script class=planted>document.title=1</script>{{7*7}}"
expect.set_options(timeout=30_000)


@pytest.fixture
def browser():
    """Not shared between tests, because Playwright keeps an event loop running in this thread."""
    require(shutil.which("chromium"), "chromium is not installed")
    with chromium() as browser:
        yield browser


def elsewhere(function, *arguments, **options):
    """Call what needs an event loop of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def test_users_text_stays_text_and_pages_fit_and_keep_to_their_server(browser):
    name = json.dumps(MARKUP)
    arms = f"[experiments.{name}]\nmaturity_days = 0\narms = {{ {name} = {{}}, strongest = {{}} }}"
    with serving(CONFIG.replace("Small edits", "<b class=planted>") + arms) as client:
        url = str(client.base_url)
        for number in range(6):
            turns = (MARKUP + "long" * 500, "fast"), (f"That didn't work. {MARKUP}", "fast")
            elsewhere(converse, f"{MARKUP}{number}", *turns, who=MARKUP)
            feedback(f"{MARKUP}{number}", True, MARKUP, rater=MARKUP)
            record_metric(f"{MARKUP}{number}", MARKUP, number)
        Path("board.json").write_text(json.dumps([{"model": MARKUP[17:], "score": 0.5, "cost": 1}]))
        elsewhere(command, "frontier", "board.json")
        elsewhere(command, "tasks")
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        for path in (*PAGES, f"/thread?{urlencode({'id': MARKUP + '0'})}", f"/threads?{urlencode({'q': MARKUP})}"):
            assert page.goto(url + path).ok
            if path == "/try":
                page.fill("textarea", MARKUP)
                page.click("button")
                expect(page.locator("#route")).to_be_visible()
                expect(page.locator("textarea")).to_have_value(MARKUP)
            assert page.locator(".planted").count() == 0, path
            assert path == "/" or "class=planted>" in page.inner_text("main"), path
            for width in (360, 700, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path
                assert page.locator(".chart svg:visible").count() == (path in ("/", "/models", "/experiments"))
        assert [request for request in requests if not request.startswith(url)] == complaints == []


def test_a_user_signs_in_finds_a_thread_rates_it_and_exports_it(browser):
    with serving(token="a-long-secret") as client:
        id = 'odd/../id?&"\r\n'
        elsewhere(converse, id, (EASY, "fast"))
        elsewhere(converse, "other", ("Something else", "deep"))
        feedback(id, True, "From its user.")
        page = browser.new_page(http_credentials={"username": "anyone", "password": "a-long-secret"})
        page.goto(str(client.base_url))
        page.get_by_role("link", name="Threads").click()
        page.get_by_role("searchbox").fill("TYPO")
        page.select_option("[name=tier]", "fast")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("#total")).to_have_text("1 thread")
        with page.expect_download() as download:
            page.get_by_text("Export CSV").click()
        exported = download.value.path().read_text()
        assert (EASY in exported, "Something else" in exported) == (True, False)
        page.get_by_text(EASY).click()
        for label, up in (("Thumbs up", True), ("Thumbs down", False)):
            page.wait_for_load_state()
            page.get_by_label("Comment").fill(f"{label}.")
            page.get_by_role("button", name=label).click()
            expect(page.get_by_role("button", name=label)).to_have_attribute("aria-pressed", "true")
            rated = rows(schema.ratings, "thread", "rater", "up", "comment")
            assert rated == [(id, "", True, "From its user."), (id, "dashboard", up, f"{label}.")]
        page.wait_for_load_state()
        page.get_by_label("Comment").fill("x" * 20_001)
        page.get_by_role("button", name="Thumbs up").click()
        expect(page.locator("output")).to_contain_text("Not saved: the comment is over the limit")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["another site", "another port"])
def test_another_site_can_neither_read_nor_post(browser, host):
    with serving() as client, served(HTMLResponse("<form method=post><input name=text value=hi></form>")) as other:
        url, page = str(client.base_url), browser.new_page()
        elsewhere(converse, "one", (EASY, "fast"))
        page.goto(other.replace("127.0.0.1", host))
        read = "url => fetch(url).then(reply => reply.text(), () => 'refused')"
        assert [page.evaluate(read, url + path) for path in ("/threads", "/threads.csv")] == ["refused"] * 2
        post = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob([body])}).catch(() => {})"
        page.evaluate(post, [f"{url}/v1/feedback", json.dumps({"thread": "one", "rating": "up"})])
        assert rows(schema.ratings) == []
        frame = """url => new Promise(onload => document.body.append(
            Object.assign(document.createElement('iframe'), {src: url, onload})))"""
        page.evaluate(frame, f"{url}/threads")
        assert EASY not in page.frames[1].content()
        with page.expect_navigation() as posted:
            page.evaluate("action => Object.assign(document.forms[0], {action}).submit()", f"{url}/try")
        assert posted.value.status == 403
