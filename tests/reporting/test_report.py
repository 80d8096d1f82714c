"""The report, its tables and its command."""

import base64
import re
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from designs import MODELS, ODD_NAMES, fitted
from helpers import data, data_file, short_fit

import bayessem as bs
from bayessem.cli import main
from bayessem.posterior.draws import Sampling
from bayessem.posterior.quantities import Interval
from bayessem.reporting.methods import methods

HOLZINGER = str(data_file("holzinger"))
QUICK = ("covariances", "few_rows", "levels_missing", "ordinal_mixed", "odd_names")
pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.texts = [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        self.ids += [value for name, value in attributes if name == "id"]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in MODELS])
def test_every_design_has_a_whole_report_that_needs_no_network(name):
    plt.close("all")
    fit = fitted(name)
    report = fit.report()
    page = Page(report.html)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "script" not in page.tags
    assert "svg" in page.tags
    assert len(page.ids) == len(set(page.ids))
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(page.texts))
    assert ("did not converge" in report.verdict[0]) == ("did not converge" in report.methods) == (not fit.converged)
    assert report.methods in page.texts
    assert not plt.get_fignums()


def test_the_verdict_comes_first_and_the_sections_follow_in_order(abilities_fit):
    report = abilities_fit.report(title="Abilities", ci_prob=0.9, ci_kind="hdi")
    assert re.findall("<h2>(.*?)</h2>", report.html) == [
        *(
            "Verdict",
            "Identification",
            "Model",
            "Estimates",
            "Fit",
            "Priors and their influence",
            "Diagnostics",
            "Data",
        ),
        *("Reproducing this analysis", "Methods paragraph"),
    ]
    openings = ["The sampler converged", "The model is identified", "The model does not fit", "The priors have little"]
    assert all(map(str.startswith, report.verdict, openings))
    assert "90% highest-density intervals" in report.methods
    assert "Seed: 1." in report.html
    pd.testing.assert_frame_equal(report.tables["estimates"].drop(columns="prior"), abilities_fit.summary(0.9, "hdi"))


def test_the_verdict_on_a_ridge_does_not_clear_the_priors():
    verdict = fitted("negative_df").report().verdict
    assert verdict[1] == "The model is not identified: the prior, not the data, decides eta=~Y, eta=~E, Y~~Y and E~~E."
    assert verdict[3].startswith("Among the parameters that the data determine")
    assert "rests on its small-variance priors" in fitted("small_variance").report().verdict[1]


def test_the_printed_call_builds_the_model_again():
    rows = data("holzinger")
    fit = bs.fit("x4 ~ b*x1", rows, group="school", group_equal="intercepts", priors={"b": "normal(1, 0.1)"}, seed=1)
    report, names = fit.report(), {"text": fit.model.syntax, "data": rows}
    exec(next(text for text in Page(report.html).texts if text.startswith("import bayessem")), names)
    assert names["model"].parameters.equals(fit.model.parameters)
    assert "We set normal(1, 0.1) on x4~x1" in report.methods
    assert "noticeably influence x4~x1" in " ".join(report.verdict)


def test_the_methods_name_the_default_priors_that_were_used(abilities_fit):
    methods = abilities_fit.report().methods
    assert "normal(0, 2.5) for loadings" in methods
    assert "does not depend on which indicator sets its unit" in methods
    assert "half-normal(1.5) for standard deviations" in methods
    items = bs.Model("f =~ b1 + b2 + b3", data("items"), ordered=True, std_lv=True)
    assert "normal(0, 1) for loadings and normal(0, 2.5) for thresholds" in short_fit(items).report().methods


def identification_of(report):
    return " ".join(Page(re.search("(?s)<h2>Identification.*?</section>", report.html)[0]).texts)


def test_the_report_gives_the_remedy(holzinger):
    fit = bs.fit("textual =~ a*x4 + b*x5", holzinger, std_lv=True, seed=1)
    report, cov = fit.report(), holzinger[["x4", "x5"]].cov(ddof=0).to_numpy()
    for part in ("two indicators", f"a*b = {cov[0, 1]:.3g}", "all the same: x4~1", "b == a"):
        assert part in identification_of(report)
    ends = [cov[0, 1] / cov[1, 1] ** 0.5, cov[0, 0] ** 0.5]
    np.testing.assert_allclose(report.tables["bounds"].loc["textual=~x4"], ends, rtol=1e-3)
    assert b"equally good fits" in base64.b64decode(re.search('base64,([^"]*)', report.html)[1])
    assert "fixed integration time" in report.methods
    assert "No-U-Turn" not in report.methods


def test_the_bounds_are_those_of_algebra(holzinger):
    """A regression on a predictor with error lies between the direct and the reverse one."""
    (xx, xy), (_, yy) = holzinger[["x4", "x1"]].cov(ddof=0).to_numpy()
    bounds = bs.fit("f =~ 1*x4; x4 ~~ NA*x4; x1 ~ b*f; twice := 2*b", holzinger, seed=1).report().tables["bounds"]
    np.testing.assert_allclose(bounds.loc[["x1~f", "twice"]], np.outer([1, 2], [xy / xx, yy / xy]), rtol=1e-3)
    bounds = bs.fit("x1 ~ x4; x1 ~~ x4", holzinger, seed=1).report().tables["bounds"]
    np.testing.assert_allclose(bounds.loc[["x1~x4", "x1~~x1"]], [[-np.inf, np.inf], [yy - xy**2 / xx, np.inf]], 1e-3)


def test_a_second_solution_and_its_constraint_are_shown():
    text = "y1 ~ a*y3; y2 ~ b*y1; y3 ~ c*y2"
    report = bs.fit(text, bs.Model(text).simulate(1000, {"a": 0.5, "b": 0.6, "c": 0.7}, seed=1), seed=1).report()
    assert "is ambiguous" in report.verdict[1]
    assert "determine every parameter" not in " ".join(report.verdict)
    assert "To keep the first, add" in identification_of(report)
    assert report.tables["solutions"].loc["y1~y3"].tolist() == pytest.approx([0.5, 1 / 0.6], abs=0.2)


def test_no_headline_claims_a_single_solution_without_a_proof(abilities_fit, monkeypatch):
    assert "No second solution fits" in identification_of(abilities_fit.report())
    monkeypatch.setitem(vars(abilities_fit.analysis), "is_unique", False)
    assert abilities_fit.report().verdict[1].startswith("The model is locally identified.")


def test_a_prior_that_pulled_an_estimate_is_the_first_warning(holzinger):
    report = bs.fit('x4 ~ prior("normal(0, 0.05)")*x5', holzinger, seed=1).report()
    assert re.search('<p class="callout grave">A prior has pulled x4~x5', report.html)
    assert all(map(str.startswith, report.verdict, ["A prior has", "The sampler converged", "The model is identified"]))


@pytest.mark.parametrize(
    ("sampler", "said", "unsaid"),
    [
        (Sampling("nutpie", "NUTS", 150), "No-U-Turn sampler, and", "We sampled"),
        (Sampling("nutpie", "NUTS", 150, max_depth=3), "at most 7 steps", "No-U-Turn"),
        (Sampling("pymc", "NUTS", 9, attached=True, scores=True), "sampled the latent variables' scores", "integrated"),
        (Sampling(None, None, None, attached=True), "Markov chain Monte Carlo", "integrated"),
        (None, "using bayessem. ", "No-U-Turn"),
    ],
)
def test_the_methods_say_only_what_is_known_of_the_sampler(sampler, said, unsaid, abilities_fit):
    analysis = abilities_fit.analysis
    analysis = replace(analysis, posterior=replace(analysis.posterior, sampler=sampler))
    vars(analysis).update(vars(abilities_fit.analysis) | {"posterior": analysis.posterior})
    paragraph = methods(analysis, Interval())
    assert said in paragraph
    assert unsaid not in paragraph


def test_the_methods_tell_of_dropped_rows_products_and_inequalities(holzinger):
    text = "x4 ~ a*x1 + grade; x5 ~ x4 + x2 + x4:x2; a > 0"
    paragraph = bs.fit(text, holzinger, missing="listwise", seed=1).report().methods
    assert all(part in paragraph for part in ("We left out 1 row", "among them x4:x2", "We required a > 0."))
    assert not re.search("multivariate normal|missing at random", paragraph)


def test_the_printed_call_of_published_moments_takes_them():
    assert "bs.Model(text, sample_cov=covariances, n=n)" in fitted("covariances").report().html


def test_names_stay_text_in_the_page_and_its_tables(tmp_path):
    report = fitted("odd_names").report(title="<script>")
    page = Page(report.html)
    assert not {"script", "i"} & set(page.tags)
    assert page.tags.count("b") == page.tags.count("figcaption")
    assert all(name in page.texts for name in ODD_NAMES.values())
    for suffix in ("csv", "tex", "docx"):
        assert [path.stem for path in report.write_tables(tmp_path / "new", suffix)] == list(report.tables)
    assert "'=1+1" in pd.read_csv(tmp_path / "new" / "r_squared.csv")["name"].tolist()


@pytest.mark.slow
def test_a_loaded_fit_gives_the_same_page_and_an_attached_one_says_so(tmp_path):
    fit = fitted("mediation")
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").report().html == fit.report().html
    assert "nutpie" in fit.model.attach(fit.idata).report().methods  # as its attributes say
    attached = fit.model.attach(fit.idata.map_over_datasets(lambda group: group.drop_attrs())).report()
    assert "sampled outside bayessem" in attached.html
    assert "nutpie" not in attached.methods


def test_a_report_replaces_only_a_web_page(tmp_path):
    (tmp_path / "data.csv").write_text("kept")
    with pytest.raises(bs.BayesSEMError, match=r"must end in \.html"):
        fitted("saturated").report(tmp_path / "data.csv")
    with pytest.raises(bs.BayesSEMError, match="Cannot write"):
        fitted("saturated").report(tmp_path / "absent" / "report.html")
    with pytest.raises(bs.BayesSEMError, match="Cannot make the folder"):
        fitted("saturated").report().write_tables(tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "kept"


def test_the_command_reports_a_model_or_a_saved_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["report", "x4 ~ x1", HOLZINGER, "--seed", "1", "--save", "kept"]) == 0
    assert capsys.readouterr().out.startswith("The sampler converged")
    assert main(["report", "kept", "-o", "again.html", "--tables", "tables", "--format", "tex"]) == 0
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "report.html").read_bytes()
    assert (tmp_path / "tables" / "estimates.tex").exists()
    assert main(["report", "kept", "--std-lv"]) == 1
    assert "leave out the flags for std_lv" in capsys.readouterr().err
    assert main(["report", "x4 ~ x1", HOLZINGER, "--draws", "20"]) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs data"),
        ([HOLZINGER, "-o", "report.pdf"], "must end in .html"),
        ([HOLZINGER, "--ci-prob", "95"], "between 0 and 1"),
        ([HOLZINGER, "--format", "tex"], "--tables"),
    ],
)
def test_the_command_refuses_mistakes(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["report", "x4 ~ x1", *arguments]) == 1
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["unconverged", "ordinal", "grouped", "multilevel"])
def test_a_report_reads_on_a_desktop_and_on_a_phone(kind, open_page, holzinger, tmp_path):
    text, rows, options = {
        "unconverged": ("f =~ a*x4 + x5", holzinger, {"std_lv": True, "draws": 20}),
        "ordinal": ("f =~ N1 + N2 + N3", data("bfi").head(300), {"ordered": True}),
        "grouped": ("f =~ x4 + x5 + x6", holzinger, {"group": "school", "group_equal": "loadings"}),
        "multilevel": (
            "level: 1\nmath ~ cses\nlevel: 2\nmath ~ catholic",
            bs.datasets.schools(),
            {"cluster": "school"},
        ),
    }[kind]
    bs.fit(text, rows, seed=1, **options).report(tmp_path / "report.html")
    for width in (1280, 375):
        page = open_page(tmp_path / "report.html", width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        verdict = page.locator(".callout").first
        assert ("did not converge" in verdict.inner_text()) == (kind == "unconverged")
        assert verdict.bounding_box()["y"] < 400
        assert page.get_by_alt_text("Trace plots").evaluate("image => image.naturalWidth") > 0
        assert (
            min(page.locator(".picture svg text").evaluate_all("all => all.map(t => t.getBoundingClientRect().height)"))
            > 7
        )
        table = page.locator("figure", has_text="Estimates in the data's units").locator(".scrolls")
        table.evaluate("box => box.scrollLeft = 2000")
        name = table.locator("td").first
        assert 0 <= name.bounding_box()["x"] < width / 2  # the names stay in sight
        assert name.inner_text().endswith("†") == (kind == "unconverged")


def test_priors_and_p_values_have_sensible_digits(abilities_fit):
    report = abilities_fit.report()
    assert "normal(4.94, 2.92)" in report.html
    assert "p-value was < 0.01" in report.methods
    cells = re.findall(
        r"<td[^>]*>([^<]*)</td></tr>", report.html.partition("Posterior predictive check:")[2].partition("</table>")[0]
    )
    assert cells and all(re.fullmatch(r"(&[lg]t; )?0\.\d\d", cell) and cell != "0.00" for cell in cells)
