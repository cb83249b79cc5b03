import json
from pathlib import Path

import numpy as np
import pytest

from gearshift.analysis import matrix as module
from gearshift.analysis.matrix import read_matrix
from gearshift.errors import InputError
from tests.evaluation.samples import learnable, task, write

ROWS = [task("one", a=(1, 0.5), b=(0, 2)), task("two", a=(0.25, None), b=(1, 4))]


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(map(json.dumps, ROWS)),
        json.dumps(ROWS, indent=2).replace('"score"', '"Score"').replace("0.25", '"0.25"'),
        "Runs\n\nTask ID;Prompt;Model;Score;Cost ($)\n1;one;a;yes;0,5\n1;;b;no;2\n2;two;a;25%;\n2;;b;1;4\n",
    ],
)
def test_one_matrix_however_it_is_saved(text):
    Path("m").write_text(text)
    matrix = read_matrix("m")
    assert (matrix.models, matrix.prompts, matrix.scores.tolist()) == (["a", "b"], ["one", "two"], [[1, 0], [0.25, 1]])
    np.testing.assert_equal(matrix.costs, [[0.5, 2], [np.nan, 4]])


def test_what_is_unknown_is_not_zero():
    matrix = read_matrix(write([*ROWS, task("three", a=(None, None), b=(1, 9))])).between(["a", "b"])
    assert (matrix.prompts, matrix.costs.tolist()) == (["one", "two"], [[0.5, 2], [0.5, 4]])


def test_trials_of_one_task_are_averaged():
    matrix = read_matrix(write([{**task("one", a=(score, cost)), "id": 7} for score, cost in [(1, 1), (0, 3)]]))
    assert (matrix.scores.tolist(), matrix.costs.tolist()) == ([[0.5]], [[2]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (task("x", a=(85, 1)), "line 2: outcomes.a.score is 85.*from 0 to 1"),
        (task("x", a=(float("inf"), 1)), "line 2: outcomes.a.score"),
        (task("x", a=(1, -1)), "line 2: outcomes.a.cost"),
        ({"prompt": "x"}, "line 2: outcomes is missing"),
        ("text", "line 2: .*expected an object"),
        ({**task("other", a=(1, 1)), "id": "1"}, "line 2: the id '1' was used for another prompt"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(InputError, match=message):
        read_matrix(write([{**ROWS[0], "id": "1"}, row]))


def test_too_many_tasks_are_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_TASKS", 1)
    with pytest.raises(InputError, match="over the limit"):
        read_matrix(write(ROWS))


@pytest.mark.parametrize("by_group", [False, True])
def test_no_prompt_or_group_is_on_both_sides_of_a_fold(by_group):
    matrix = read_matrix(write(learnable() * 2))
    keys, folds = np.array(matrix.groups if by_group else matrix.prompts), matrix.folds(by_group=by_group)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(400))
    assert not any(set(keys[train]) & set(keys[test]) for train, test in folds)


def test_a_data_frames_nan_is_unknown():
    matrix = read_matrix(write([task("one", a=(1, np.nan), b=(np.nan, 2)), task("two", a=(0, 1), b=(1, 2))]))
    np.testing.assert_equal((matrix.scores, matrix.costs), ([[1, np.nan], [0, 1]], [[np.nan, np.nan], [1, 2]]))


def test_letter_case_makes_no_other_model_or_group():
    Path("m.csv").write_text("id,group,model,score\n1,Shop,Small,1\n2,shop,small,0\n3,web,SMALL,1\n")
    matrix = read_matrix("m.csv")
    assert matrix.models == ["Small"]
    assert sorted(test.tolist() for _, test in matrix.folds(by_group=True)) == [[0, 1], [2]]
