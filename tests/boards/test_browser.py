"""The pages in Chromium. The `page` fixture fails a test on a console error or an outside request."""

from playwright.sync_api import expect

from tests.boards.conftest import FORMULA, PASSWORD, SCRIPT
from tests.support.commands import fidopt
from tests.support.waiting import wait_for

PUBLIC = ["/", "/c/liver", "/datasets/hidden", "/c/liver/test", "/c/liver/empty", "/c/liver/blind", "/c/liver/both"]


def sign_in(page, server):
    page.goto(f"{server.url}/sign-in")
    page.fill("[name=name]", "host")
    page.fill("[name=password]", PASSWORD)
    page.press("[name=password]", "Enter")
    page.wait_for_url(lambda url: "sign-in" not in url)


def names(page):
    return page.locator("table.board").first.locator("tbody th > bdi, tbody th > a > bdi").all_inner_texts()


def wait_for_plots(page):
    expect(page.locator("figure.plot .js-plotly-plot")).to_have_count(
        page.locator("figure.plot").count(), timeout=60_000
    )


def test_every_public_page_fits_a_phone(page, server):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in PUBLIC:
        assert page.goto(server.url + path).ok
        wait_for_plots(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path


def test_names_stay_text_in_the_table_and_the_plots(page, server):
    page.goto(f"{server.url}/c/liver/test")
    wait_for_plots(page)
    assert names(page)[2:4] == [SCRIPT, FORMULA]
    titles = page.locator("figure h3").all_inner_texts()
    assert {"Rank stability", "Who beats whom in Dice", "Accuracy against run time", "Best score over time"} <= {
        *titles
    }
    assert any(label.startswith("<script>") for label in page.locator(".ytick text").all_text_contents())
    assert page.evaluate("window.ran") is None


def test_a_board_sorts_by_keyboard_without_javascript(browser, server):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{server.url}/c/liver/test")
        assert names(page)[-1] == "weak"
        with page.expect_navigation():
            page.get_by_role("link", name="ASSD").press("Enter")
        assert names(page)[0] == "weak"


def test_dark_follows_the_system(page, server):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return sum(map(float, colour.partition("(")[2].rstrip(")").split(",")[:3])) / 3

    page.goto(server.url)
    assert brightness("dark") < 50 < 200 < brightness("light")


def test_an_organiser_sees_cases_and_other_rules(page, server):
    sign_in(page, server)
    page.goto(f"{server.url}/c/liver/test")
    page.get_by_role("link", name="Analysis").click()
    wait_for_plots(page)
    for title in ("Dice by case", "Ranks under other rules", "Pairwise p-values"):
        expect(page.get_by_role("heading", name=title)).to_be_visible()
    page.goto(f"{server.url}/manage/liver/log")
    expect(page.get_by_text("Viewed the scores of single cases in test").first).to_be_visible()


def test_an_organiser_slides_through_a_result(page, server):
    [line] = wait_for(
        lambda: server.client().get("/api/v1/challenges/liver/phases/run/board").json()["ranked"], "a line"
    )
    sign_in(page, server)
    page.goto(f"{server.url}/submissions/{line['id']}/cases")
    shown = page.locator(".screen img:visible")
    expect(shown).to_have_count(1, timeout=120_000)
    before = shown.get_attribute("src")
    page.get_by_role("slider").press("ArrowRight")
    expect(shown).not_to_have_attribute("src", before)
    expect(shown).not_to_have_js_property("naturalWidth", 0)


def test_a_report_needs_no_other_file(page, server, tmp_path):
    fidopt("report", "liver/test", "--server", server.url, "--output", tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    wait_for_plots(page)
    page.get_by_role("button", name="ASSD").click()
    assert names(page)[0] == "weak" and page.evaluate("window.ran") is None
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
