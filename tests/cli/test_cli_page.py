import json
import re
import shutil

import numpy as np
import pytest
from support import written_graphs as written
from support.crafted import with_source

import pyjaxckpt as ckpt


@pytest.fixture
def model(tmp_path):
    layers = [{"weight": np.linspace(-1, 1, 1000), "bias": np.zeros(10)} for _ in range(30)]
    layers[17]["weight"][:3] = np.nan, np.nan, np.inf
    ckpt.save(tmp_path / "model", {"layers": layers, "embedding": np.ones(30_300)})
    return tmp_path / "model"


def test_the_page_holds_the_statistics_and_not_the_folder(cli, model, damage):
    damage(model, "embedding")
    result = cli("show", model, "--html")
    assert result.code == 1 and "damaged array at embedding" in result.err
    assert str(model.parent) not in result.out
    rows = json.loads(re.search('application/json">(.*?)</script>', result.out)[1])["rows"]
    weights = [row[-1] for row in rows if row[1] == "weight"]
    assert weights[0]["numbers"][:2] == ["-1", "1"] and sum(weights[0]["bins"]) == 1000
    assert (weights[17]["nan"], weights[17]["inf"], weights[17]["count"]) == (2, 1, 997)
    assert "checksum" in rows[-1][-1]["damage"]


def test_a_file_cannot_end_the_script(cli, tmp_path):
    page = cli("show", "--html", written.write_odd_text(tmp_path / "a")).out
    assert page.count("</script") == 2 and "<img" not in page


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


@pytest.fixture
def visit(browser, cli, tmp_path):
    """Opens a checkpoint's page. Any error, or any request for another file, fails the test."""
    page, problems, target = browser.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda sent: sent.url != target.as_uri() and problems.append(sent.url))

    def open_page(path):
        assert cli("show", path, "--html", "-o", target).code == 0
        page.goto(target.as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


def names(page):
    return page.locator("#tree td:first-child").all_inner_texts()


@pytest.mark.browser
def test_flags_and_histograms(visit, model):
    page = visit(model)
    assert page.inner_text("#health") == "Found NaN in 1 array, inf in 1 array."
    assert page.locator("tr.bad .flag").all_inner_texts() == ["2 NaN", "1 inf"]
    assert page.locator("tr.bad svg path").bounding_box()["width"] > 100
    page.check("#flagged")
    assert names(page) == ["(root)", "layers", "17", "weight"]


@pytest.mark.browser
def test_search_and_collapse(visit, model):
    page = visit(model)
    page.fill("#search", "layers.29 BIAS")
    assert names(page) == ["(root)", "layers", "29", "bias"]
    assert page.inner_text("#matches") == "1 found"
    page.fill("#search", "")
    page.click("#expand")
    assert len(names(page)) == 93
    page.click(".toggle:text-is('layers')")
    assert names(page) == ["(root)", "layers", "embedding"]


@pytest.mark.browser
def test_the_picture_is_to_scale_and_zooms(visit, model):
    page = visit(model)
    whole = page.locator("#picture").bounding_box()["width"]
    block = page.locator("#picture button", has_text="layers")
    assert block.bounding_box()["width"] == pytest.approx(whole / 2, abs=1)
    block.click()
    assert block.bounding_box()["width"] == pytest.approx(whole, abs=1)
    block.click()
    assert block.bounding_box()["width"] == pytest.approx(whole / 2, abs=1)


@pytest.mark.browser
def test_text_from_a_file_stays_text(visit, tmp_path):
    page = visit(written.write_odd_text(tmp_path / "a"))
    page.click("#expand")
    assert page.locator("img, #made, i, u").count() == 0 and page.evaluate("window.ran") is None
    assert written.MARKUP in page.inner_text("#tree") and written.MARKUP in page.inner_text(
        "#facts"
    )
    assert "<u>[red]" in page.inner_text("#names")


@pytest.mark.browser
def test_source_is_shown_as_text_with_its_controls_visible(visit, tmp_path):
    (tmp_path / "sly").write_bytes(
        with_source([["sly", "a = '</script><img src=x>\u202e'\rb = 2"]])
    )
    shown = visit(tmp_path / "sly").locator("#source pre").inner_text()
    assert shown == "   1  a = '</script><img src=x>\\u202e'\\r\n   2  b = 2"


@pytest.mark.browser
def test_the_deepest_tree_and_one_with_no_arrays(visit, tmp_path):
    page = visit(written.write_chain(tmp_path / "deep"))
    page.click("#expand")
    page.click("#more")
    page.click("#more")
    assert len(names(page)) == 1001
    ckpt.save("plain", 3)
    assert "no array bytes" in visit("plain").inner_text("#picture")


@pytest.mark.browser
def test_the_notebook_tree_collapses(browser, model):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(ckpt.info(model)._repr_html_())
    assert not page.get_by_text("weight").is_visible()
    page.get_by_text("{0..29}").click()
    assert page.get_by_text("weight").is_visible()
