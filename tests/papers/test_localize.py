import numpy as np
import pytest
import torch
from PIL import Image

import fewshot_nb as fs
from fewshot_nb.core.errors import UserError
from fewshot_nb.lab.store import save_shipped_model
from fewshot_nb.sacm import Localizer


def set_averaging_weights(module):
    "Make every convolution average its centre tap's channels, so that maps follow the image's brightness."
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data.zero_()[..., layer.kernel_size[0] // 2, layer.kernel_size[0] // 2] = (
                1 / layer.in_channels
            )
            if layer.bias is not None:
                layer.bias.data.zero_()


@pytest.fixture
def weights_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_nb.lab.store.get_resource_path", lambda path: tmp_path / path)
    (directory := tmp_path / "nbs/weights").mkdir(parents=True)
    return directory


@pytest.fixture
def heads(weights_directory, monkeypatch):
    for name in ("cam", "sacm"):
        model = Localizer(64, 2, "narrow", pretrained=True, head=4, complementary=name == "sacm", frozen=True)
        set_averaging_weights(model)
        model.classes.weight.data = torch.tensor([[1.0] * 4, [2.0] * 4])
        model.classes.bias.data.zero_()
        model.provenance = {"paper": "sacm", "box_threshold": 0.5, "classes": {"train": ["wren", "$heron$"]}}
        save_shipped_model(model, f"{name}-cub2011")
    monkeypatch.setattr("fewshot_nb.lab.localizer.load_vgg16_weights", model.backbone.state_dict)


def test_boxes_are_in_pixels_for_every_input_type(heads, tmp_path):
    pixels = np.zeros((160, 320, 3), np.uint8)
    pixels[25:75, 170:270] = 255
    Image.fromarray(pixels).save(path := tmp_path / "bird.png")
    for image in (path, str(path), Image.fromarray(pixels), torch.tensor(pixels).permute(2, 0, 1) / 255):
        result = fs.localize(image)
        assert result.classes == {"CAM": "$heron$", "SACM": "$heron$"}
        for box in result.boxes.values():
            assert box == pytest.approx((160, 20, 280, 80), abs=6)
    assert result._repr_png_().startswith(b"\x89PNG")


def test_unreadable_image_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="Cannot read .*missing.jpg"):
        fs.localize(tmp_path / "missing.jpg")


def test_localizer_is_rejected_as_few_shot_model(heads):
    with pytest.raises(UserError, match="not a few-shot model"):
        fs.evaluate_model(fs.load_model("cam-cub2011"), "glyphs")
    with pytest.raises(UserError, match="not a few-shot model"):
        fs.train_model("sacm", init_from="sacm-cub2011")
    with pytest.raises(UserError, match="cam-cub2011 is not a few-shot model"):
        fs.FewShotClassifier("cam-cub2011").fit(torch.rand(2, 3, 8, 8), [0, 1])
