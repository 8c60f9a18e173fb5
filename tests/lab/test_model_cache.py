"""Resuming, reusing and retraining."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from factories import TINY_RECIPE, make_noise_dataset
from helpers import CPU, NARROW, ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fewshot_nb.core.checkpoints import read_checkpoint
from fewshot_nb.core.errors import UserError
from fewshot_nb.data.augment import Augment
from fewshot_nb.dm_siamese import DMSiamese
from fewshot_nb.lab.model_cache import Job, load_or_train
from fewshot_nb.protonet import ProtoNet

SCRIPT = f"""
import os, signal, sys, torch
from fewshot_nb.data.augment import PHOTOS
from fewshot_nb.data.split import Dataset, make_noise_split
from fewshot_nb.lab.model_cache import Job, load_or_train
from fewshot_nb.lab.recipe import Recipe
from fewshot_nb.mct_film import MCT
from fewshot_nb.training.trainer import Trainer

def kill_at_step_seven(code, offset):
    if sys._getframe(1).f_locals["self"].global_step == 7:
        os.kill(os.getpid(), signal.SIGKILL)

if "kill" in sys.argv:  # patching the trainer would change the cache's key
    sys.monitoring.use_tool_id(3, "test")
    sys.monitoring.register_callback(3, sys.monitoring.events.PY_START, kill_at_step_seven)
    sys.monitoring.set_local_events(3, Trainer.log_validate_and_save.__code__, sys.monitoring.events.PY_START)
split = make_noise_split(5, 6, 16)
recipe = Recipe(12, 16, way=3, query=2, augment=PHOTOS, freeze_norm=0.8, plain_finish=0.6, validations=4, val_episodes=2)
job = Job(MCT, recipe, lambda size: Dataset("noise", split, split, split), {{"widths": {NARROW}}})
for os.environ["FEWSHOT_RUNS"] in sys.argv[1:]:
    load_or_train([job], torch.device("cpu"), "mct_film")
"""


def test_killed_run_resumes_to_identical_weights_and_an_edit_in_nets_retrains(tmp_path):
    def run_script(*arguments):
        command, environment = (
            [sys.executable, "-c", SCRIPT, *arguments],
            os.environ | {"PYTHONPATH": str(tmp_path)},
        )
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    shutil.copytree(ROOT / "fewshot_nb", tmp_path / "fewshot_nb")
    assert run_script("resumed", "kill").returncode == -9
    source = tmp_path / "fewshot_nb/nets/backbones.py"
    source.write_text("# a comment changes nothing\n" + source.read_text())
    assert "resuming at step 6" in run_script("resumed", "uninterrupted").stdout
    resumed, expected = (
        read_checkpoint(next(tmp_path.glob(f"{runs}/models/*/model.pt")))
        for runs in ("resumed", "uninterrupted")
    )
    torch.testing.assert_close(resumed["weights"], expected["weights"], atol=0, rtol=0)
    assert resumed["provenance"]["history"] == expected["provenance"]["history"]

    source.write_text(
        source.read_text().replace(
            "self.residual(x) + self.shortcut(x)", "self.residual(x) - self.shortcut(x)"
        )
    )
    assert "trained 12 steps" in run_script("resumed").stdout


def test_each_setting_has_its_own_model(capsys):
    jobs = [
        Job(ProtoNet, TINY_RECIPE, make_noise_dataset),
        Job(ProtoNet, TINY_RECIPE, make_noise_dataset, seed=1),
        Job(ProtoNet, TINY_RECIPE.but(lr=1e-3), make_noise_dataset),
        Job(ProtoNet, TINY_RECIPE.but(augment=Augment(flip=True)), make_noise_dataset),
        Job(ProtoNet, TINY_RECIPE, make_noise_dataset, {"base_weight": 1.0}),
        Job(ProtoNet, TINY_RECIPE, lambda size: make_noise_dataset(size, seed=1)),
        Job(DMSiamese, TINY_RECIPE, make_noise_dataset, {"k": np.int64(1)}),
        Job(DMSiamese, TINY_RECIPE, make_noise_dataset, {"k": np.int64(7)}),
    ]
    assert len({model.provenance["key"] for model in load_or_train(jobs, CPU, "any")}) == len(jobs)
    capsys.readouterr()
    same = [
        Job(ProtoNet, TINY_RECIPE.but(episodes=99), make_noise_dataset),
        Job(DMSiamese, TINY_RECIPE, make_noise_dataset, {"k": 7}),
    ]
    load_or_train(same, CPU, "any")
    assert "trained" not in capsys.readouterr().out


def test_argument_that_cannot_be_stored_is_refused_before_training(tmp_path):
    class WithCriterion(ProtoNet):
        def __init__(self, image_size, criterion):
            super().__init__(image_size)

    job = Job(
        WithCriterion,
        TINY_RECIPE,
        make_noise_dataset,
        {"criterion": torch.nn.CrossEntropyLoss(label_smoothing=0.1)},
    )
    with pytest.raises(UserError, match="criterion is a CrossEntropyLoss"):
        load_or_train([job], CPU, "any")
    assert not (tmp_path / "runs").exists()


def test_tensorboard_receives_the_history(tmp_path):
    (model,) = load_or_train([Job(ProtoNet, TINY_RECIPE, make_noise_dataset, name="k=1, a/b")], CPU, "any")
    (file,) = tmp_path.glob("runs/models/*/*/events.*")
    events = EventAccumulator(str(file)).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(
        [row["loss"] for row in model.provenance["history"]]
    )
    assert [event.step for event in events.Scalars("validation")] == [4]
