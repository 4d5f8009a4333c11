"""The page's real server, in a real browser."""

import shutil
import subprocess
import sys
from dataclasses import replace

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from cier.data.sample import synthetic_sample
from cier_flows.addresses import PAGE_KEY, answers, free_port
from tests.flows.runs import wait_until
from tests.support import clean_environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

MARKUP = "**a** <b>b</b> ![c](/c.png) :red[d] "
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def origin(cier, tmp_path_factory):
    folder, sample = tmp_path_factory.mktemp("page"), synthetic_sample(200, users=12, items=30)
    items = sample.records.select("item", title=MARKUP + pl.col("item")).unique()
    replace(sample, items=items).save(folder / "hotels")
    settings = ["--set=max_training_rows=none", "--set=calibrated_judge=false"]
    done = cier("benchmark", "hotels", "--models=nrt", "--preset=smoke", *settings, cwd=folder)
    assert done.returncode == 0, done.stderr
    port, environment = free_port(), clean_environment(**{PAGE_KEY: "secret"})
    command = [sys.executable, "-m", "cier_flows.page", str(port)]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/_stcore/health"), server)
        yield f"http://127.0.0.1:{port}"
        server.terminate()


@pytest.fixture
def page(origin):
    """It fails the test if the page asks any other address for anything."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, strays = browser.new_page(), []
        page.route(
            lambda url: not url.startswith(origin) or url.endswith("c.png"),
            lambda route: (strays.append(route.request.url), route.abort()),
        )
        expect.set_options(timeout=120_000)
        yield page
        browser.close()
    assert strays == []


def test_it_shows_nothing_without_its_key_or_to_another_origin(origin, page):
    page.goto(f"{origin}/?key=guess")
    expect(page.get_by_text("with its key")).to_be_visible()
    assert "hotel" not in page.content()
    for headers in ({"Origin": "https://a.test"}, {"Origin": "null"}, {"Host": "a.test"}):
        assert httpx.get(f"{origin}/_stcore/stream", headers=headers).status_code == 403


def test_a_visitor_sees_recommendations_moves_the_rating_and_filters_predictions(origin, page):
    page.goto(f"{origin}/?key=secret")
    expect(page.get_by_text(f"Because of {MARKUP}hotel-").first).to_be_visible()
    expect(page.get_by_test_id("stText").filter(has_text="★")).to_have_count(10)

    page.get_by_text("Side by side").click()
    page.get_by_text("Set the rating").click()
    expect(page.get_by_text("Written for a rating of 3.", exact=True)).to_be_visible()
    expect(page.get_by_text("It does not write from a rating.")).to_have_count(2)
    page.get_by_role("slider").press("ArrowRight")
    expect(page.get_by_text("Written for a rating of 3.5.")).to_be_visible()

    page.get_by_text("Test predictions").click()
    expect(page.get_by_text("16 of 16 test rows")).to_be_visible()
    page.get_by_label("Rows that hold").fill("no such (words")
    page.keyboard.press("Enter")
    expect(page.get_by_text("0 of 16 test rows")).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)
