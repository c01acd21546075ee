"""The page in a real browser: served live, and opened as a file."""

import base64
import os
import re
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from flowtap.capture.browser import find_browser
from flowtap_store.errors import NotFoundError
from flowtap_store.model.page_load import PageLoad
from tests.support import model_streams
from tests.support.clients import require
from tests.support.flows import make_flow
from tests.support.frames import make_socket
from tests.support.processes import eventually
from tests.support.viewer import serve_viewer

START = 1_700_000_000
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
RECORDING = Path(__file__).parents[2] / "recordings" / "shop.mitm"
WINDOW = {"width": 1000, "height": 560}
both_uses = pytest.mark.parametrize("use", ["live", "file"])


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """One small tab for all tests: opening and painting tabs is most of what they cost."""
    try:
        program = find_browser()
    except NotFoundError:
        require(False, "Chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"],
            env=os.environ | {"HOME": str(tmp_path_factory.mktemp("browser"))},
        )
        yield browser.new_page(viewport=WINDOW, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def open_page(tab, api, tmp_path):
    """Open the store's flows. The test fails if the page throws, breaks its policy or asks for anything else."""
    faults = []
    own = ["data:"]
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
        "request": lambda request: request.url.startswith(tuple(own)) or faults.append(request.url),
    }
    with ExitStack() as stack:
        for event, listener in listeners.items():
            tab.on(event, listener)
            stack.callback(tab.remove_listener, event, listener)

        def open_as(use, fragment="", note=""):
            if use == "live":
                url = stack.enter_context(serve_viewer(api))
            else:
                with (tmp_path / "flows.html").open("wb") as file:
                    api.export("", "html", file, note=note)
                url = (tmp_path / "flows.html").as_uri()
            own.append(url.partition("?")[0])
            tab.goto(url + fragment)
            return tab

        yield open_as
        tab.unroute_all()
        tab.goto("about:blank")
        tab.set_viewport_size(WINDOW)
    assert faults == []


@pytest.fixture
def shop(save):
    load = PageLoad(1, "Shop", START, 200, 400)
    order = {"items": [{"gift-wrap": True, "id": 12345678901234567890}]}
    save(
        make_flow("https://shop.test/", started=START, page=load, timings={"dns": 2, "wait": 8}),
        make_flow("https://shop.test/pay", "POST", 500, started=START + 1, body=order, duration_ms=300),
        make_flow("https://cdn.test/a.gif", started=START + 2, reply=PIXEL, notes=("too small",)),
        make_flow("https://shop.test/pay", "POST", started=START + 3, body={"items": []}, reply={"paid": "yes"}),
    )


def expect_rows(page, *ids):
    expect(page.locator(".body .id-cell")).to_have_text([str(flow_id) for flow_id in ids])


def click(locator):
    """Click without the mouse, which waits for several frames. Other tests prove that these can be reached."""
    locator.dispatch_event("click")


def copied(page, name):
    expect(page.locator("#toast")).to_contain_text(name)
    return page.evaluate("navigator.clipboard.readText()")


@both_uses
def test_narrowing_and_sorting_are_kept_in_the_url(shop, open_page, use):
    page = open_page(use)
    expect_rows(page, 1, 2, 3, 4)
    expect(page.locator("#row-1 .bar span")).to_have_class(["dns", "wait"])
    expect(page.locator("#row-1 .line")).to_have_count(2)
    expect(page.locator("#row-3")).to_contain_text("too small")
    page.get_by_role("button", name="Failure").click()
    expect_rows(page, 2)
    page.go_back()
    expect_rows(page, 1, 2, 3, 4)

    for column, ids in {"Time": (2, 1, 3, 4), "Host": (3, 1, 2, 4), "Path": (1, 3, 2, 4)}.items():
        click(page.get_by_role("button", name=column, exact=True))
        expect_rows(page, *ids)
    box = page.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.2, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + 5)
    page.mouse.up()
    expect_rows(page, 3, 2)
    page.locator("#filter").fill("gift-wrap")
    expect_rows(page, 2)
    click(page.locator(".problem"))
    page.wait_for_url("**filter=gift-wrap*problem=*")
    page.reload()
    expect(page.locator(".chip")).to_contain_text("Failure")
    expect_rows(page, 2)
    page.locator("#filter").fill("nothing-has-this")
    page.get_by_role("button", name="Show all flows").click()
    expect_rows(page, 1, 3, 2, 4)


def test_a_flow_by_keyboard(api, shop, open_page):
    page = open_page("live")
    expect_rows(page, 1, 2, 3, 4)
    page.get_by_role("slider").press("Shift+ArrowRight")
    expect_rows(page, 1)
    page.keyboard.press("Escape")
    expect_rows(page, 1, 2, 3, 4)
    page.keyboard.press("j")
    page.get_by_role("grid").press("ArrowDown")
    page.keyboard.press("Enter")  # The flow may not have loaded yet.
    expect(page.get_by_role("tab").first).to_be_focused()
    expect(page.locator("#pane")).to_contain_text("12345678901234567890")
    page.get_by_role("treeitem").first.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert api.flow(2)[copied(page, "gift-wrap")] is True
    page.keyboard.press("c")
    assert copied(page, "curl").startswith("curl https://shop.test/pay")
    page.get_by_role("button", name="Content-Type").click()
    assert copied(page, "content-type") == 'request.headers."content-type"'
    page.keyboard.press("j")
    expect(page.locator("figcaption")).to_have_text("1 × 1")
    page.get_by_role("tab").first.press("ArrowRight")
    expect(page.get_by_role("tabpanel")).to_contain_text("no timing phases")
    page.keyboard.press("Escape")
    expect(page.locator("#pane")).to_be_hidden()
    expect(page.get_by_role("grid")).to_be_focused()


@both_uses
def test_captured_text_stays_text(save, open_page, origin, use):
    script = f"<!--<script></script><script>document.title='ran'</script><img src={origin.http}/i>\u202e"
    svg = f"<svg xmlns='http://www.w3.org/2000/svg'><image href='{origin.http}/s'/></svg>"
    fields = {script: script, "__proto__": {"a": 1}}
    rewritten = make_flow(
        f"https://a.test/{script}", status=500, headers={script: script}, reply=fields, notes=(script,)
    )
    save(
        replace(rewritten, page=PageLoad(1, script, START), error=script).with_original(make_flow(reply=script)),
        make_flow("javascript:alert(1)", reply=script, reply_headers={"Content-Type": "text/html"}),
        make_flow(reply=svg, reply_headers={"Content-Type": "image/svg+xml"}),
        make_socket(script.encode()),
        model_streams.streamed(model_streams.chat_chunks([script])),
    )
    page = open_page(use, note=script)
    for flow_id, title, text in [
        (1, "Request and response", "__proto__"),
        (1, "Rewrite", "</script>"),
        (2, "Request and response", "/i>\\u202e"),
        (3, "Request and response", "href"),
        (4, "Messages", "<img src="),
        (5, "Conversation", "<img src="),
    ]:
        click(page.locator(f"#row-{flow_id}"))
        expect(page.locator(".facts")).to_contain_text(f"#{flow_id}")
        click(page.get_by_role("tab", name=title))
        expect(page.get_by_role("tabpanel")).to_contain_text(text)
        assert page.locator("a, img, svg, iframe, object, script:not(body > script)").count() == 0
    assert page.title() == "flowtap"


def test_a_file_has_its_note_and_says_what_it_lacks(shop, save, open_page):
    save(make_flow(reply="word " * 100_000))
    page = open_page("file", note="Paying fails in #2.")
    expect(page.locator("#report")).to_contain_text("narrows by plain text")
    expect(page.locator("#caveats")).to_contain_text("#5")
    page.locator(".finding").get_by_role("button", name="#2").click()
    expect(page.locator(".url")).to_have_text("https://shop.test/pay")
    page.keyboard.press("c")
    assert copied(page, "curl").startswith("curl https://shop.test/pay")
    page.locator("#row-5").click()
    expect(page.locator("#pane .left-out")).to_contain_text("more characters left out")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.body.scrollWidth") == 380
    page.keyboard.press("Escape")
    expect(page.locator("#row-1 .site")).to_be_visible()
    for words, ids in {'"too small"': [3], "small too": [3], '"small too"': [], '"paid":': [4]}.items():
        page.locator("#filter").fill(words)
        page.keyboard.press("Enter")
        expect_rows(page, *ids)


def test_the_filter_s_errors_and_a_comparison(shop, open_page):
    page = open_page("live", "#filter=statsu:500")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'status'?")
    page.locator("#filter").fill("path:pay")
    expect_rows(page, 2, 4)
    expect(page.get_by_role("alert")).to_be_hidden()
    page.locator("#row-2").click()
    page.get_by_role("button", name="Compare").click()
    page.locator("#row-4").click()
    expect(page.get_by_role("row", name="response.status").locator("td")).to_have_text(["500", "200"])
    page.get_by_role("button", name="Stop comparing").click()
    page.locator("#filter").fill("response.body:yes")
    expect(page.locator("#pane .hint")).to_have_text("response.body.paid: yes")


def test_flows_arrive_change_and_go(api, save, open_page):
    page = open_page("live", "#filter=-status:200")
    expect(page.locator("#empty")).to_contain_text("No flows yet")
    waiting = make_flow(status=None, pending=True)
    save(waiting, make_flow(status=500))
    expect_rows(page, 1, 2)
    expect(page.locator(".problem")).to_contain_text("Failure")
    api.note(2, "look here")
    expect(page.locator("#row-2")).to_contain_text("look here")
    save(make_flow(key=waiting.key, started=waiting.started))
    expect_rows(page, 2)
    click(page.locator("#row-2"))
    click(page.locator(".problem"))
    expect(page.locator(".chip")).to_be_visible()
    api.prune(api.plan_pruning(captures=[1]))
    expect(page.locator("#empty")).to_contain_text("No flows yet")
    expect(page.locator("#pane")).to_contain_text("It may have been pruned")
    expect(page.locator(".chip")).to_have_count(0)
    page.route("**/api/**", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def test_pruned_flows_go_although_more_arrive_meanwhile(api, save, open_page):
    save(make_flow())
    page = open_page("live")
    expect_rows(page, 1)
    steps = []
    page.route("**/api/step*", lambda route: steps.append(route), times=1)
    eventually(lambda: page.title() and steps)
    api.prune(api.plan_pruning(captures=[1]))
    api.import_file(RECORDING)
    steps[0].continue_()
    expect(page.locator("#count")).to_contain_text("67 flows")
    expect(page.locator("#row-1")).to_have_count(0)


def test_a_long_list_opens_on_its_newest_flows_and_keeps_its_place(save, tab, open_page):
    started = time.time() - 1000
    save(make_flow("https://a.test/old", status=500, started=started))
    save(*(make_flow(f"https://a.test/?n={number}", started=started + number / 2) for number in range(2, 1002)))
    checks_of_all = []
    tab.route(re.compile(r"/api/problems.*&filter=$"), lambda route: checks_of_all.append(route))
    page = open_page("live")
    expect(page.locator("#row-1001")).to_be_in_viewport()
    expect(page.locator("#problems")).to_contain_text("in the newest 1,000 flows · checking the rest")
    eventually(lambda: page.title() and checks_of_all)  # Playwright takes events only during its calls.
    checks_of_all[0].continue_()
    expect(page.locator("#problems")).to_contain_text("a.test/old")

    page.evaluate("location.hash = 'sort=-start&flow=250'")
    expect(page.locator("#row-250")).to_contain_text("n=250")
    place = page.locator("#row-250").bounding_box()
    save(make_flow())
    expect(page.locator("#count")).to_contain_text("1,002 flows")
    assert page.locator("#row-250").bounding_box() == place
    page.get_by_role("grid").press("End")
    expect(page.locator("#row-1")).to_contain_text("/old")
    assert page.locator("[role=row]").count() < 50


def test_the_rest_of_a_big_body_is_read_on_demand(save, open_page):
    save(make_flow(reply={"items": [{"text": "x " * 300} for _ in range(500)]}))
    page = open_page("live", "#flow=1")
    items = page.locator("[role=treeitem]").first
    items.press("Shift+Enter")
    expect(page.locator("#toast")).to_contain_text("only a part of response.body.items")
    items.press("ArrowRight")
    click(page.get_by_text("Show 400 more items"))
    expect(page.get_by_text("Show 300 more items")).to_be_visible()
