"""The search box in Chromium, against servers on loopback."""

import shutil
from contextlib import ExitStack

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from slidewise.ranker import SearchIndex, build_index
from slidewise.ranker.search.click_log import read_click_log
from slidewise.ranker.server.app import create_app
from slidewise.ranker.server.search_routes import add_search_routes

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def servers(write_site, lite_ranker, start_server, tmp_path_factory):
    """The URLs of a site with the script tag and of its search server, and the click log."""
    directory = tmp_path_factory.mktemp("browser")
    site = write_site(directory / "site")
    escaped = MARKUP.replace("<", "&lt;")
    (site / "a #1.html").write_text(
        f"<meta charset=utf-8><title>{escaped}</title><p>😀😀 {escaped} 🚲 zeppelin 自転車</p>",
        encoding="utf-8",
    )
    build_index(site, directory / "index")
    host_app = FastAPI()

    @host_app.get("/{path:path}")
    def get_host_page(path):
        headers = {"Content-Security-Policy": f"default-src {search_url}"}
        viewport = '<meta name="viewport" content="width=device-width">'
        return HTMLResponse(
            f'{viewport}<p><script src="{search_url}/search.js"></script>', 200, headers
        )

    with ExitStack() as stack:
        site_url = str(stack.enter_context(start_server(host_app)).base_url).rstrip("/")
        app = create_app(lite_ranker, allowed_origins=[site_url])
        log = directory / "clicks.jsonl"
        add_search_routes(app, SearchIndex.open(directory / "index", lite_ranker), click_log=log)
        search_url = str(stack.enter_context(start_server(app)).base_url).rstrip("/")
        yield site_url, search_url, log


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, servers):
    with browser.new_context(viewport={"width": 360, "height": 640}, has_touch=True) as context:
        page, urls, errors = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{servers[0]}/blog/post")
        page.get_by_role("combobox").focus()
        yield page
    assert errors == []
    assert all(url.startswith((*servers[:2], "data:")) for url in urls)


def test_keyboard_selects_a_section_and_the_click_is_logged(page, servers):
    site_url, _, log = servers
    page.keyboard.type("whee")
    expect(page.get_by_role("option")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(page.get_by_role("listbox")).to_be_hidden()
    index = ["Tyres" in text for text in page.locator("a").all_text_contents()].index(True)
    for _ in range(index + 1):
        page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Tyres")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site_url}/guide/tyres.html#puncture")
    for _ in range(100):
        if clicks := [search.clicked for search in read_click_log(log) if search.clicked]:
            break
        page.wait_for_timeout(50)
    assert clicks == [{"guide/tyres.html"}]


def test_page_text_stays_text_and_fits_a_phone(page, servers):
    page.get_by_role("combobox").fill("zeppelin")
    expect(page.locator("mark")).to_have_text("zeppelin")
    expect(page.get_by_role("option").locator("strong")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("option").tap()
    expect(page).to_have_url(f"{servers[0]}/a%20%231.html")


def test_slow_response_does_not_overwrite_a_newer_one(page):
    # The first response is complete before the second query starts, but is delivered after it.
    page.evaluate("""() => {
        const realFetch = fetch;
        window.fetch = async (...args) => {
            const body = await (await realFetch(...args)).json();
            if (!window.release) await new Promise((resolve) => (window.release = resolve));
            return { ok: true, json: async () => body };
        };
    }""")
    page.get_by_role("combobox").fill("hydraulic")
    while not page.evaluate("Boolean(window.release)"):
        page.wait_for_timeout(20)
    page.get_by_role("combobox").fill("euros")
    expect(page.get_by_role("option")).to_contain_text("Prices")
    page.evaluate("async () => { release(); await new Promise((resolve) => setTimeout(resolve)); }")
    assert "Prices" in page.get_by_role("option").inner_text()


def test_enter_that_confirms_a_composition_opens_no_hit(page, servers):
    session = page.context.new_cdp_session(page)
    session.send(
        "Input.imeSetComposition", {"text": "自転車", "selectionStart": 3, "selectionEnd": 3}
    )
    expect(page.get_by_role("option")).to_have_count(1)
    enter = {"type": "rawKeyDown", "key": "Enter"}
    session.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 13})
    session.send("Input.insertText", {"text": "自転車"})
    session.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 229})  # as in Safari
    page.wait_for_timeout(200)
    expect(page.get_by_role("option")).to_be_visible()
    assert page.url == f"{servers[0]}/blog/post"
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{servers[0]}/a%20%231.html")


def test_search_page_restores_its_query_and_shows_stored_text(page, servers):
    page.goto(f"{servers[1]}/?q=xylophone")
    expect(page.get_by_role("status")).to_have_text("No page matches.")
    page.get_by_role("combobox").fill("presta")
    page.keyboard.press("Enter")
    expect(page.locator("#valves")).to_contain_text("Schrader")
