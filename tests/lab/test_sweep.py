"""Sweeps, on this machine and on a two-node Ray cluster. A stub notebook keeps them quick."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, write_image

from fewshot_nb.cli.sweep import main
from fewshot_nb.core.errors import UserError
from fewshot_nb.lab.sweep import read_sweep
from fewshot_nb.results.records import read_records

STUB = """
import pathlib
from fewshot_nb.results.records import Record, summarize_scores, write_records
with open("calls", "a") as log:
    print(shot, lr, file=log)
assert shot != 2 or pathlib.Path("fixed").exists(), "two is broken"
names = dict.fromkeys(["paper", "dataset", "test_dataset", "data_copy", "budget"], "stub")
sizes = dict.fromkeys(["way", "query", "steps", "image_size"], 1)
scores = summarize_scores([round(1e4 * lr) + seed + offset for offset in (0, 2)], 100)
task = "validation" if split == "val" else "few-shot"
record = Record(variant="full", task=task, shot=shot, seed=seed, episode_set=str(shot), recipe={"lr": lr}, **names, **sizes, **scores)
write_records(pathlib.Path(out_dir, "results.json"), [record])
"""


TRAINING = """
from fewshot_nb.protonet import PAPER
overrides = {"validations": 10, "val_episodes": 2, "val_images": 2, "query": 1}
parameters = {"steps": 60, "episodes": 4, "train_way": 5, "overrides": overrides}
PAPER.run_headline(PAPER.create_lab(parameters | {"seed": seed, "out_dir": out_dir}))
"""


def write_notebook(path, source):
    parameters = nbformat.v4.new_code_cell(
        "out_dir = dataset = split = None\nshot, seed, lr = 1, 0, 0", metadata={"tags": ["parameters"]}
    )
    kernel = {"name": "python3", "display_name": "python3", "language": "python"}
    notebook = nbformat.v4.new_notebook(
        cells=[parameters, nbformat.v4.new_code_cell(source)], metadata={"kernelspec": kernel}
    )
    nbformat.write(notebook, path)


@pytest.fixture
def stub_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_notebook("mine.ipynb", STUB)


def test_sweep_continues_after_failure_and_skips_finished_runs(stub_notebook, tmp_path):
    write_image(tmp_path / "own/a/1.png")
    (tmp_path / "plan.yml").write_text(
        "notebook: mine.ipynb\nruns:\n- shot: [1, 2]\n- {shot: 3, dataset: own}"
    )

    def get_executed_and_merged_shots():
        executed = sorted((tmp_path / "calls").read_text().split()[::2])
        (tmp_path / "calls").write_text("")
        return executed, [record.shot for record in read_records(tmp_path / "runs/sweeps/plan/results.json")]

    with pytest.raises(SystemExit, match="1 failed:\nmine shot=2: AssertionError: two is broken"):
        main(["plan.yml", "--jobs", "2"])
    assert get_executed_and_merged_shots() == (["1", "2", "3"], [1, 3])
    (tmp_path / "fixed").touch()
    write_image(tmp_path / "own/a/2.png")
    main(["plan.yml"])
    assert get_executed_and_merged_shots() == (
        ["2", "3"],
        [1, 2, 3],
    )  # the failed run, and the one whose data changed


def test_sweep_ranks_validation_scores_only(stub_notebook, tmp_path, capsys):
    (tmp_path / "plan.yml").write_text(
        "notebook: mine.ipynb\nruns:\n- {lr: 9e-3}\n- {split: val, lr: [1e-3, 3e-3], seed: [0, 2]}"
    )
    main(["plan.yml"])
    table = pd.read_csv(tmp_path / "runs/sweeps/plan/summary.csv").fillna(0)
    assert table[["rank", "lr", "accuracy", "seeds"]].to_numpy().tolist() == [
        [1, 3e-3, 32, 2],
        [2, 1e-3, 12, 2],
        [0, 9e-3, 91, 1],
    ]
    assert "ci95" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shot: 1", "needs a 'notebook'"),
        ("notebook: 03_mct_flim", "Did you mean '03_mct_film'"),
        ("- a", "keys with values"),
        ("a: [", "Cannot read"),
        ("notebook: protonet\nseed: 0\nseed: 1", "'seed' is repeated on line 3"),
    ],
)
def test_invalid_sweep_file_raises_user_error(text, message, tmp_path):
    (tmp_path / "plan.yml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_sweep(tmp_path / "plan.yml")


@pytest.mark.parametrize("file", sorted(ROOT.glob("figures/*.yml")), ids=lambda file: file.name)
def test_project_sweeps_name_real_parameters(file):
    for run in read_sweep(file):
        (cell,) = [
            cell
            for cell in json.loads(run.notebook.read_bytes())["cells"]
            if "parameters" in cell["metadata"].get("tags", [])
        ]
        assert set(run.parameters) <= {line.split()[0] for line in cell["source"]}


CLUSTER = """
import contextlib, pathlib, threading, time
import psutil
from ray.cluster_utils import Cluster
from fewshot_nb.cli.sweep import main

cluster = Cluster()
small = {"object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
cluster.add_node(num_cpus=1, include_dashboard=False, **small)
raylet = psutil.Process(cluster.add_node(num_cpus=1, **small).all_processes["raylet"][0].process.pid)

def kill_worker():
    # Kill the second node as soon as the run on it has a checkpoint.
    while not list(pathlib.Path("runs").glob("models/*/checkpoint.pt")):
        time.sleep(0.1)
    while True:
        with contextlib.suppress(psutil.Error):
            node = [raylet, *raylet.children(recursive=True)]
            open_files = [pathlib.Path(file.path) for process in node for file in process.open_files()]
            if any(file.name == "training.lock" and file.with_name("checkpoint.pt").exists() for file in open_files):
                break
        time.sleep(0.1)
    for process in node:
        with contextlib.suppress(psutil.Error):
            process.kill()

threading.Thread(target=kill_worker, daemon=True).start()
try:
    main(["plan.yml", "--ray", cluster.address])
finally:
    cluster.shutdown()
"""
# Ray queries cloud providers' metadata addresses, even with usage reporting off, unless a cluster file tells it.
# So it gets such a file, and a network namespace that has nothing but loopback.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_isolate():
    return (
        shutil.which("unshare")
        and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    )


@pytest.mark.skipif(not find_spec("ray") or not can_isolate(), reason="needs Ray and network namespaces")
def test_ray_resumes_the_run_of_a_killed_worker(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    write_notebook(tmp_path / "training.ipynb", TRAINING)
    (tmp_path / "plan.yml").write_text("{notebook: training.ipynb, seed: [1, 5]}")
    ray = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [*LOOPBACK_ONLY, sys.executable, "-c", CLUSTER]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | ray, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert sorted(record.seed for record in read_records(tmp_path / "runs/sweeps/plan/results.json")) == [
        1,
        5,
    ]
    assert any(
        "resuming at step" in notebook.read_text()
        for notebook in tmp_path.glob("runs/sweeps/plan/*/out.ipynb")
    )
