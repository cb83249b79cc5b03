import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from scipy.stats import binomtest

from gearshift.analysis.charts import as_svg, frontier_chart
from gearshift.analysis.frontier import frontier_of, last_frontier
from gearshift.analysis.standings import Standing, Standings
from gearshift.config import Config
from gearshift.errors import InputError
from tests.evaluation.samples import configure, task, write

TABLE = [("mini", 55, 0.2), ("gpt-4o", 70, 2), ("dud", 60, 9), ("o3@high", 85, 20)]


def matrix():
    solved = {"small": (120, 0.1), "twin": (122, 0.3), "mid": (160, 0.5), "large": (150, 3), "best": (196, 2)}
    return write(task(f"task {i}", **{m: (i < n, cost) for m, (n, cost) in solved.items()}) for i in range(200))


def test_frontier_noise_and_tiers_from_a_matrix(run):
    assert last_frontier() is None
    found = run("frontier", matrix(), "--json", "--config", configure())
    assert found["frontier"] == ["small", "twin", "mid", "best"]
    assert found["tiers"] == last_frontier().tiers == {"fast": "small", "balanced": "mid", "performance": "best"}
    assert [point["within_noise_of"] for point in found["models"][:3]] == [["twin"], [], []]
    assert found["notes"] == ["Your tier deep (large) is beaten on score and cost by best."]


def export():
    data = [
        {
            "id": str(price),
            "name": name,
            "evaluations": {"artificial_analysis_intelligence_index": index, "artificial_analysis_coding_index": 1},
            "pricing": {"price_1m_blended_3_to_1": price, "price_1m_input_tokens": 1, "price_1m_output_tokens": 1},
        }
        for name, index, price in [*TABLE, ("unpriced", 99, 0), ("unscored", None, 1)]
    ]
    return json.dumps({"status": 200, "data": data}, indent=1)


@pytest.mark.parametrize(
    "text",
    [
        export(),
        json.dumps({name: {"score": score, "cost": cost} for name, score, cost in TABLE}),
        "Model;Intelligence Index;Blended Price (USD)\n" + "".join(f"{n};{s};${c:.2f}\n" for n, s, c in TABLE),
        "name,accuracy,input price,output price\n" + "".join(f"{n},{s},{c / 2},{c * 2.5}\n" for n, s, c in TABLE),
    ],
)
def test_a_table_of_models_gives_configuration_that_loads(run, text):
    Path("table").write_text(text)
    found = run("frontier", "table", "--json")
    assert [point["cost"] for point in found["models"]] == pytest.approx([0.2, 2, 9, 20])
    assert all(point["within_noise_of"] is None for point in found["models"])
    tiers = Config.model_validate(tomllib.loads(found["config"])).build_tiers()
    assert [(t.model, t.reasoning) for t in tiers] == [("mini", None), ("openai:gpt-4o", None), ("openai:o3", "high")]


def test_a_pass_rate_with_its_count_has_noise(run):
    Path("t.csv").write_text("model,score,cost,tasks\na,50%,0.1,100\nb,80%,1,100\nc,81%,9,100\n")
    found = run("frontier", "t.csv", "--json")
    assert found["tiers"] == {"fast": "a", "performance": "b"}
    assert [point["within_noise_of"] for point in found["models"]] == [[], ["c"], []]


def test_an_ambiguous_column_is_asked_for(run):
    Path("t.csv").write_text("model,coding score,math score,cost\na,1,2,1\nb,2,1,2\n")
    with pytest.raises(InputError, match="coding_score or math_score; name one with --score"):
        run("frontier", "t.csv")
    assert run("frontier", "t.csv", "--score", "Math Score", "--json")["frontier"] == ["a"]


def test_no_costs_no_frontier(run):
    with pytest.raises(InputError, match="needs both"):
        run("frontier", write([task("x", a=(1, None), b=(0, None))]))


def test_names_stay_text_in_pictures_and_configuration(run):
    name = '</svg><script>"\x1b[0m\n[x]'
    Path("t.json").write_text(json.dumps([{"model": name, "score": 1, "cost": 0}]))
    shown = run("frontier", "t.json", "--plot", "page.html")
    assert "\x1b" not in shown
    assert "<script" not in Path("page.html").read_text()
    assert list(tomllib.loads(last_frontier().config)) == ["tiers"]
    assert "performance: </svg>" in "".join(ElementTree.fromstring(as_svg(frontier_chart(last_frontier()))).itertext())


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=12))
def test_the_frontier_is_what_nothing_beats(pairs):
    found = frontier_of(Standings([Standing(model=f"x:{i}", score=s, cost=c) for i, (s, c) in enumerate(pairs)]))
    unbeaten = {p for p in pairs if not any(o != p and o[0] >= p[0] and o[1] <= p[1] for o in pairs)}
    assert [(p.score, p.cost) for p in found.models if p.on_frontier] == sorted(unbeaten)
    assert [name for name in found.frontier if name in found.tiers.values()] == list(found.tiers.values())


@pytest.mark.parametrize(("source", "whole"), [("matrix", 1), ("rates", 1), ("percentages", 100)])
def test_a_clean_sweep_is_not_certainty(run, source, whole):
    Path("t.csv").write_text(f"model,score,cost,tasks\nnone,0,1,40\nhalf,{whole / 2},2,40\nall,{whole},3,40\n")
    rows = [task(f"task {i}", none=(0, 1), half=(i % 2, 2), all=(1, 3)) for i in range(40)]
    found = run("frontier", write(rows) if source == "matrix" else "t.csv", "--json")
    for point, solved in zip(found["models"], (0, 20, 40), strict=True):
        wilson = binomtest(solved, 40).proportion_ci(method="wilson")
        assert point["score_interval"] == pytest.approx([whole * end for end in wilson], abs=1e-6)


def test_a_leaderboards_names_give_model_and_reasoning(run):
    Path("t.csv").write_text("model,score,cost\nGPT-5 mini (low),50,1\nOwn (v2),60,3\nGPT-5 (high),70,9\n")
    tiers = Config.model_validate(tomllib.loads(run("frontier", "t.csv", "--json")["config"])).build_tiers()
    expected = [("openai:gpt-5-mini", "low"), ("Own (v2)", None), ("openai:gpt-5", "high")]
    assert [(tier.model, tier.reasoning) for tier in tiers] == expected


def test_wide_letters_keep_the_columns_in_line(run):
    Path("t.csv").write_text("model,score,cost\n通义千问,50,1\nlarge,70,9\n", encoding="utf-8")
    header, *rows = run("frontier", "t.csv").splitlines()[:3]
    assert {cell_len(row[: row.index(tier)]) for row, tier in zip(rows, ("fast", "perf"), strict=True)} == {
        header.index("tier")
    }
