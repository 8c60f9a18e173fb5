import numpy as np
import pytest
import torch

from fewshot_nb.core.files import get_cache_directory
from fewshot_nb.data.split import make_noise_split
from fewshot_nb.evaluation.map_cache import cache_maps


@pytest.mark.parametrize(("has_new_weights", "expected_count"), [(False, 1 + 88), (True, 1 + 600)])
def test_interrupted_build_resumes_unless_weights_changed(
    has_new_weights, expected_count, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path))
    split, network = make_noise_split(2, 300, 4, seed=int(has_new_weights)), torch.nn.Conv2d(3, 2, 1)
    batch_sizes, limit = [], 1 + 512

    def compute_maps(images):
        batch_sizes.append(len(images))
        if sum(batch_sizes) > limit:
            raise KeyboardInterrupt
        return network(images).float()

    with pytest.raises(KeyboardInterrupt):
        cache_maps(compute_maps, split, network, "test")
    batch_sizes, limit = [], np.inf
    network.bias.data += has_new_weights
    maps = cache_maps(compute_maps, split, network, "test")
    assert sum(batch_sizes) == expected_count
    expected = network(split.images(np.arange(600))).permute(0, 2, 3, 1).detach()
    np.testing.assert_allclose(maps, expected, atol=0.02)
    assert not list(get_cache_directory().glob("blocks-*"))
