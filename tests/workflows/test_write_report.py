"""`write_report`, and an `Evaluation` as text and in a notebook."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit import evaluate_model, write_report
from densefit.cli import main

SALES = make_sales().drop("won")


def test_report_equals_that_of_the_command(train):
    SALES.write_csv("data.csv")
    flags = "--target", "revenue", "--report", "command.html", *map(str, SMALL_MODEL_FLAGS)
    assert main(["train", "data.csv", *flags]) == 0
    write_report(train(SALES, "revenue").evaluation, Path("library.html"))
    assert Path("library.html").read_bytes() == Path("command.html").read_bytes()


def test_report_of_a_frame_has_its_scores_and_ranks_its_columns(train, convert):
    model = train(SALES[:, ::-1], "revenue").model
    evaluation = evaluate_model(model, convert(make_sales(seed=1)))
    write_report(evaluation, "report.html")
    page = Path("report.html").read_text("utf-8")
    for title, score, baseline in evaluation.format_rows():
        assert f"{title}</th><td><b>{score}</b></td><td>{baseline}</td>" in page
    importances = page[page.index("Permutation importance") :]
    assert (
        importances.index(">price<") < importances.index(">branch<") < importances.index(">noise<")
    )


def test_write_report_rejects_a_training_result(train):
    with pytest.raises(TypeError, match="must be an Evaluation; got TrainingResult"):
        write_report(train(SALES, "revenue"), "report.html")
    assert not list(Path().iterdir())


def test_notebook_table_has_the_printed_scores_and_escapes_user_text(train):
    markup = "</table><script>alert(1)</script>&{{ 1 }}"
    frame = make_sales().with_columns(pl.col("won").replace("yes", markup))
    frame = frame.with_columns((pl.row_index() % 20).alias("<i>")).rename({"revenue": "<img>"})
    evaluation = train(frame, "won", groups="<i>").evaluation
    root = ElementTree.fromstring(evaluation._repr_html_())
    tags = {element.tag for element in root.iter()}
    assert tags == {"figure", "figcaption", "p", "table", "tr", "th", "td", "b"}
    rows = [" ".join(row.itertext()).split() for row in root.iter("tr")]
    heading, *printed_rows, footnote = str(evaluation).splitlines()
    assert rows == [line.split() for line in printed_rows]
    assert markup in printed_rows[-2]
    [note] = evaluation.diagnostics
    assert "<img>" in note
    assert [paragraph.text for paragraph in root.iter("p")] == [heading, f"Note: {note}"]
    assert root.find("figcaption").text == footnote


def test_notes_follow_the_scores(train):
    evaluation = replace(train(SALES, "revenue").evaluation, diagnostics=("a remark",))
    write_report(evaluation, "report.html")
    page = Path("report.html").read_text("utf-8")
    assert page.index("The baseline always gives") < page.index("a remark")


def test_report_takes_weighted_scores(train):
    write_report(
        train(SALES.with_columns(w=pl.row_index() % 3 + 1), "revenue", weight="w").evaluation,
        "page",
    )
    assert "Effect of price" in Path("page").read_text("utf-8")
