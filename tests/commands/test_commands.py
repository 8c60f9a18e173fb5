"""The user's papermill commands, with few steps."""

import json
import os
import pty
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, papermill, write_classes, write_colours

from fewshot_nb.lab.store import load_model
from fewshot_nb.lab.sweep import read_sweep
from fewshot_nb.lab.sweep_execution import train_in_advance
from fewshot_nb.protonet import ProtoNet
from fewshot_nb.results.records import read_records

SHORT = {"steps": 2, "episodes": 4, "query": 2}


def test_readme_command_reuses_models_trained_in_advance_and_draws(tmp_path):
    (tmp_path / "plan.yml").write_text("{notebook: mct_film, shot: 5, steps: 2}")
    train_in_advance(read_sweep(tmp_path / "plan.yml"), device_type="cpu")
    models, project_records = (
        sorted(tmp_path.glob("runs/models/*")),
        (ROOT / "figures/results.json").read_bytes(),
    )
    result = papermill("03_mct_film.ipynb", tmp_path, shot=5, publish="false", **SHORT)
    assert result.returncode == 0, result.stderr
    assert len(models) == 2 and sorted(tmp_path.glob("runs/models/*")) == models
    (directory,) = tmp_path.glob("runs/mct_film/*")
    records = {record.variant: record for record in read_records(directory / "results.json")}
    assert records["full"].shot == records["mct"].shot == 5 and records["full"].changes == {}
    assert records["full"].get_caveats() == ["transductive", "synthetic"]
    for name in ("additions", "transduction_steps", "prototypes", "calibration", "unbalanced"):
        assert (directory / f"{name}.png").exists() and (directory / f"{name}.pdf").exists()
    assert type(load_model(directory)).__module__ == "fewshot_nb.mct_film"
    assert (ROOT / "figures/results.json").read_bytes() == project_records


def test_k_list_with_custom_dataset(tmp_path):
    classes = [f"class {i}" for i in range(9)]
    own = write_classes(tmp_path / "my $pets$", classes)
    result = papermill(
        "01_dm_siamese.ipynb",
        tmp_path,
        dataset=own,
        k="1,7",
        way=3,
        flip="false",
        out_dir="out",
        **SHORT,
    )
    assert result.returncode == 0, result.stderr
    records = {record.variant: record for record in read_records(tmp_path / "out/results.json")}
    assert {record.arguments["k"] for record in records.values()} == {1, 7}
    assert records["full"].changes == {"augment.flip": False, "k": 1}
    assert sorted(sum(json.loads((tmp_path / "out/split.json").read_bytes()).values(), [])) == classes


def test_misspelt_parameter_stops_before_training(tmp_path):
    result = papermill("00_protonet.ipynb", tmp_path, shots=5)
    assert result.returncode != 0 and not (tmp_path / "runs").exists()
    assert "no parameter 'shots'. Did you mean 'shot'?" in result.stderr.strip().splitlines()[-1]


@pytest.mark.parametrize("name", ["00_protonet", "index"])
def test_released_notebook_runs_verbatim(name, tmp_path):
    """The copies have the cells of 0.2.0, without outputs."""
    result = papermill(
        ROOT / f"tests/commands/released/{name}.ipynb", tmp_path, **SHORT if name != "index" else {}
    )
    assert result.returncode == 0, result.stderr
    assert '"image/png"' in (tmp_path / "out.ipynb").read_text()
    for directory in tmp_path.glob("runs/protonet/*"):
        assert isinstance(load_model(directory), ProtoNet)


def test_progress_goes_to_the_terminal_and_not_to_the_notebook(tmp_path):
    source = "import time\nfrom fewshot_nb.core.progress import create_progress_bar\nwith create_progress_bar(3, 'train' + 'ing') as bar:\n"
    source += "    for _ in range(3): time.sleep(0.6); bar.update()"
    notebook = json.loads((ROOT / "nbs/package.ipynb").read_bytes())
    notebook["cells"] = [notebook["cells"][-1] | {"source": source}]
    (tmp_path / "in.ipynb").write_text(json.dumps(notebook))
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (24, 100))
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"
    }  # ipykernel reads it
    subprocess.run(
        [sys.executable, "-m", "papermill", "in.ipynb", "out.ipynb"],
        cwd=tmp_path,
        env=environment,
        stderr=writer,
        check=True,
    )
    assert b"training:" in os.read(reader, 2**16) and "training" not in (tmp_path / "out.ipynb").read_text()


def test_copied_template_is_trained_swept_compared_and_classifies(tmp_path):
    for name in ("nbs", "fewshot_nb", "figures"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "settings.ini", tmp_path)
    text = (ROOT / "nbs/00_protonet.ipynb").read_text(encoding="utf-8")
    for old, new in {
        "default_exp protonet": "default_exp manhattan",
        'Paper(\\"protonet\\", \\"ProtoNet\\"': 'Paper(\\"manhattan\\", \\"Manhattan\\"',
        "squared_distances(query.flatten(1), prototypes.flatten(1))": "(query[:, None] - prototypes).abs().sum((2, 3, 4))",
    }.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    (tmp_path / "nbs/mine.ipynb").write_text(text, encoding="utf-8")

    def run(program, *arguments):
        command = [Path(sys.executable).with_name(program), *arguments]
        result = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("nbdev_export")
    (tmp_path / "plan.yml").write_text("{notebook: [manhattan, protonet], steps: 5, episodes: 6}")
    run("fewshot_sweep", "plan.yml")
    run(
        "papermill",
        "nbs/06_compare.ipynb",
        "out.ipynb",
        *["-p", "dataset", "glyphs", "-p", "results", "runs", "-p", "out_dir", "comparison"],
    )
    table = pd.read_csv(tmp_path / "comparison/accuracy.csv").set_index("method")
    assert table["gain over ProtoNet"]["Manhattan"] == pytest.approx(
        table["accuracy"]["Manhattan"] - table["accuracy"]["ProtoNet"]
    )
    assert "Warning" not in (tmp_path / "out.ipynb").read_text()

    write_colours(tmp_path / "examples", {"blue": (20, 20, 230), "red": (230, 20, 20)}, 2)
    (directory,) = tmp_path.glob("runs/sweeps/plan/mine-*")
    script = "import sys, fewshot_nb as fs; from fewshot_nb.classify import classify; print(type(fs.load_model(sys.argv[1])).__module__, "
    script += "*classify('examples', 'examples', model=sys.argv[1]).label)"
    assert run("python", "-c", script, directory).split() == [
        "fewshot_nb.manhattan",
        "blue",
        "blue",
        "red",
        "red",
    ]
