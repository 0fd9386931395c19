"""Reports in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from headstart import LifelongRegressor
from headstart.report.control import control_section
from headstart.report.forecast import forecast_section
from headstart.report.page import write_page
from headstart.report.prediction import prediction_section
from headstart.workflows import evaluate
from tests.report.samples import fleet_run, shops, split

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NAMES = ["<script>", "$x^2$ & $\\oops$", "</svg><img src=x>", "{{ 7 * 7 }}", "東京"]
TARGET, COLUMN, GROUP = "<script>alert(1)</script>", "<b>$ per $</b>", "<i>town"

pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    x, y = split(shops(n_tasks=len(NAMES)).rename(columns={"price": COLUMN}))
    x["shop"] = [NAMES[int(name[1:])] for name in x["shop"]]
    x[GROUP] = NAMES * (len(x) // len(NAMES))
    model = LifelongRegressor(task="shop", groups=[GROUP], experts="linear")
    found = evaluate(model, x, y.rename(TARGET))
    series = {"shop": x["shop"], COLUMN: x.groupby("shop").cumcount()}
    ahead = evaluate(
        model.set_params(time=COLUMN, groups=None), series, y.rename(TARGET), horizon=9
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    sections = [prediction_section(found, "<i>.csv"), control_section(fleet_run(names=NAMES))]
    write_page(path, [*sections, forecast_section(ahead)])
    return path


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.mark.parametrize("width", [1280, 360], ids=["desktop", "phone"])
def test_a_report_loads_alone_fits_the_screen_and_keeps_names_as_text(browser, report, width):
    # The page's own policy is set aside, so that it cannot hide a fault in the escaping.
    page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True, offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.goto(report.as_uri())

    assert requests == [report.as_uri()]
    assert not complaints
    assert page.locator("script, img, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("figure svg").count() == page.locator("figure").count() > 16
    assert TARGET in page.locator(".subject").first.inner_text()
    shown = dict.fromkeys(["least like", "margin", "lowest levels"], NAMES)
    shown |= {"tasks share": [COLUMN], "variance lies": [GROUP], "worst": [COLUMN, TARGET]}
    for title, names in shown.items():
        plot = page.locator("figure", has_text=title).locator("svg text")
        assert set(names) <= set(plot.all_text_contents())
