"""The files in nbs/weights, and how a notebook demonstrates them."""

import pytest
import torch
from helpers import ROOT

import fewshot_nb as fs
from fewshot_nb.dm_siamese import PAPER, DMSiamese
from fewshot_nb.lab.demonstration import sample_photo_episode, select_demonstration
from fewshot_nb.lab.store import list_few_shot_models, read_model_file, save_shipped_model
from fewshot_nb.nets.vgg import VGG16
from fewshot_nb.results.records import load_project_results
from fewshot_nb.results.selection import Task, select_records


def test_shipped_models_fit_the_size_limit():
    assert 0 < sum(path.stat().st_size for path in ROOT.glob("nbs/weights/*")) <= 8 * 2**20


@pytest.mark.parametrize("name", fs.list_models())
def test_shipped_model_loads_and_has_a_record(name, monkeypatch):
    monkeypatch.setattr("fewshot_nb.lab.localizer.load_vgg16_weights", lambda: VGG16(4).state_dict())
    provenance = fs.load_model(name).provenance
    record, *_ = [record for record in load_project_results() if record.model_key == provenance["key"]]
    assert name.endswith(f"-{record.dataset}") and record.data_copy == provenance["data_copy"]


@pytest.mark.parametrize("name", list_few_shot_models())
def test_shipped_model_is_the_headline_and_classifies_photos(name):
    model = fs.load_model(name)
    headline = select_records(load_project_results(), model.provenance["paper"], ["full"], Task())["full"]
    assert model.provenance["key"] in [record.model_key for record in headline.records]
    supports, labels, queries, targets = sample_photo_episode(model.input_size, query=3)
    assert (model(supports, labels, queries).argmax(1) == targets).float().mean() > 0.6


@pytest.fixture
def shipped_source(tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_nb.lab.store.get_resource_path", lambda path: tmp_path / path)
    torch.manual_seed(0)
    model = DMSiamese(32, base_classes=64, base_weight=1.0, base_hidden=256).eval()
    model.provenance = {"paper": "dm_siamese"}
    save_shipped_model(model, "dm_siamese-miniimagenet")
    return model


def test_shipped_copy_keeps_the_logits_without_the_base_class_loss(shipped_source):
    weights = read_model_file("dm_siamese-miniimagenet")["weights"]
    assert weights["backbone.0.conv.weight"].dtype == torch.float16
    assert not any("base_loss" in key for key in weights)
    episode = torch.rand(3, 3, 32, 32), torch.arange(3), torch.rand(4, 3, 32, 32)
    logits = fs.load_model("dm_siamese-miniimagenet")(*episode)
    torch.testing.assert_close(logits, shipped_source(*episode), atol=2e-3, rtol=0)


def test_only_a_run_on_glyphs_demonstrates_the_shipped_model(shipped_source):
    own_model = DMSiamese(28)
    demonstration = select_demonstration(PAPER.create_lab({"device": "cpu"}), own_model, query=2)
    assert demonstration.model.image_size == 32 and demonstration.queries.shape == (10, 3, 32, 32)
    assert "dm_siamese-miniimagenet" in demonstration.caption and "CC BY" in demonstration.caption

    dataset = torch.utils.data.TensorDataset(torch.rand(150, 3, 8, 8), torch.arange(150) % 30)
    demonstration = select_demonstration(PAPER.create_lab({"dataset": dataset}), own_model)
    assert demonstration.model is own_model and "This run's model" in demonstration.caption
