import os

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

# Tests download from loopback servers only. An inherited timeout of over 24 days overflows the HTTP client's poll.
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)


@pytest.fixture(scope="session", autouse=True)
def use_temporary_cache(tmp_path_factory):
    directory = tmp_path_factory.getbasetemp()
    os.environ["FEWSHOT_CACHE"] = str(
        (directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory) / "cache"
    )


@pytest.fixture(autouse=True)
def use_temporary_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("FEWSHOT_DATA", str(tmp_path / "data"))
