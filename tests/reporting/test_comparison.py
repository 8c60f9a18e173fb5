"""The tables of 06_compare."""

import pytest
from factories import make_record

from fewshot_nb.core.errors import UserError
from fewshot_nb.reporting.comparison import (
    create_accuracy_table,
    create_claims_table,
    evaluate_claims,
    find_method,
    list_holding_claims,
    load_own_records,
    select_methods,
)
from fewshot_nb.reporting.latex import format_latex_table
from fewshot_nb.results.records import write_records
from fewshot_nb.results.selection import Task

PROJECT = [
    make_record([50, 60, 70], paper="protonet"),
    make_record([55, 65, 75, 0], paper="mct_film", steps=2000, transductive=True),
]


def test_own_method_is_paired_with_any_reference():
    own = [
        make_record([53, 63, 73], paper="my_method"),
        make_record([1, 2, 3], paper="protonet", steps=9000, changes={"lr": 1}),
    ]
    methods = select_methods(PROJECT, Task(), own)
    table = create_accuracy_table(methods, find_method(methods, "my_method")).set_index("method")
    assert list(table.index[[0, 1, 3]]) == ["my_method", "ProtoNet", "ProtoNet (lr=1)"]
    assert list(table["gain over my_method"][1:]) == pytest.approx([-3, 2, -61])
    assert list(table["budget"]) == ["same", "same", "differs", "differs"]
    with pytest.raises(UserError, match="no method 'proto'"):
        find_method(methods, "proto")


def test_gain_across_library_versions_is_marked():
    own = [make_record([53, 63, 73], paper="my_method", code={"fewshot_nb": "newer"})]
    table = create_accuracy_table(select_methods(PROJECT, Task(), own), "ProtoNet").set_index("method")
    assert table["library"].to_dict() == {"my_method": "differs", "ProtoNet": "same", "MCT + FiLM": "same"}


def test_own_copy_of_the_data_is_never_mixed_with_the_projects():
    own = [make_record([10, 20], paper="protonet", steps=5, data_copy="mine")]
    assert {name: group.accuracy for name, group in select_methods(PROJECT, Task(), own).items()} == {
        "ProtoNet": 15
    }


def test_claim_with_its_own_shots_is_marked():
    table = create_claims_table(list(evaluate_claims([], Task()))).set_index("claim")
    assert table["task"]["class attention beats the mean"] == "miniimagenet, 5-way 5-shot"
    assert table["task"]["k = 3 beats k = 1"] == "miniimagenet, 5-way 1-shot"


@pytest.mark.parametrize("seed_count", [2, 3])
def test_claim_is_listed_as_holding_only_with_three_seeds(seed_count):
    records = [
        make_record(scores, paper="dm_siamese", variant=variant, seed=seed)
        for variant, scores in {"full": [55, 65], "dn4": [50, 60], "local": [60, 70]}.items()
        for seed in range(seed_count)
    ]
    line = "DM-SiameseNet: fusion beats DN4, +5.0 ± 0.0 points (miniimagenet, 5-way 1-shot; 1,000 steps at 42 px, 3 seeds)"
    expected = {2: [], 3: [line]}[seed_count]
    assert list_holding_claims(list(evaluate_claims(records, Task()))) == expected


def test_latex_table_escapes_names_and_notes_caveats():
    methods = select_methods(PROJECT, Task(), [make_record([90, 90], paper="a_b & c")])
    lines = format_latex_table({"1-shot": methods, "5-shot": {}}, "100%").splitlines()
    assert {
        r"\caption{100\%}",
        r"\toprule",
        r"Method & 1-shot & 5-shot \\",
        r"a\_b \& c & 90.00 $\pm$ 0.00 & -- \\",
    } <= set(lines)
    assert (
        r"\textsuperscript{a}" in lines[lines.index(r"\bottomrule") - 1]
        and r"\textsuperscript{a}transductive" in lines[-3]
    )


def test_runs_directory_is_found_from_the_notebooks_directory(tmp_path, monkeypatch):
    write_records(tmp_path / "runs/a/results.json", PROJECT)
    (tmp_path / "nbs").mkdir()
    monkeypatch.chdir(tmp_path / "nbs")
    monkeypatch.setattr("fewshot_nb.reporting.comparison.find_project_root", lambda: tmp_path)
    assert load_own_records("runs") == PROJECT
