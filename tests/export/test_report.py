import html
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import probgram as pg

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
NAMES = ["<script>document.title='ran'</script>", '"><img src=x>', r"x_{\input}", "*/", "=1+1"]
TARGET = "</title><b>y"

# Loads the report in a frame, and writes down what the browser made of it.
INSPECTOR = """<iframe src="report.html" width="420" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: all("*").map(element => element.localName),
    pictures: all("img").map(image => image.naturalWidth),
    equations: all(".maths > svg").map(drawing => drawing.getBBox().width),
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.fixture(scope="module")
def posterior():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 2, (30, len(NAMES))), columns=NAMES)
    y = (2.5 * X.prod(axis=1) + rng.normal(0, 0.1, 30)).rename(TARGET)
    product = "*".join(f"`{name}`" for name in NAMES)
    return pg.compare([f"a*{product}", "a*`*/` + b"], X, y)


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")
def test_a_browser_shows_the_page_offline_with_every_name_as_text(posterior, tmp_path):
    posterior.report(tmp_path / "report.html")
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    command = [BROWSER, "--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "inspector.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    page_state = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert page_state["title"] == f"An equation for {TARGET}"
    assert all(
        text in page_state["text"]
        for text in [*NAMES, str(posterior.verdict), str(posterior.best.constants["a"])]
    )
    assert not {"script", "b"} & set(page_state["tags"])
    assert len(page_state["pictures"]) == 1 and page_state["pictures"][0] > 0
    assert len(page_state["equations"]) == 2 and min(page_state["equations"]) > 50
    assert (page_state["fetched"], page_state["overflow"]) == (0, 0)


def test_single_equation_report_shows_no_probability(tmp_path):
    x = np.linspace(1, 5, 40)
    pg.fit("a*x + b", {"x": x}, x**2).report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "only approximate" in text
    assert "Probability" not in text


def test_a_notebook_shows_typeset_equations(posterior):
    assert posterior._repr_html_().count("<svg") == 2  # the first is too long for its row of the table
    assert "<script" not in posterior._repr_html_() + posterior.best._repr_latex_()
    assert posterior.best.latex() in posterior.best._repr_latex_()
