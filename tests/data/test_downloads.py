"""Downloads, from a loopback server only."""

import functools
import hashlib
import http.server
import io
import json
import pickle
import shutil
import socket
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import STANDARD, write_classes
from PIL import Image

from fewshot_nb.core.errors import UserError
from fewshot_nb.data import datasets, downloads
from fewshot_nb.data.datasets import load_dataset
from fewshot_nb.data.downloads import HttpFiles, HubMirror, ZenodoFiles

COMMIT = "a" * 40
DOGS = sorted(sum(STANDARD["dogs"].values(), []))
CARS_MIRROR = downloads.SOURCES["cars"][0]


class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.md5(self.path.encode()).hexdigest())
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def loopback_only(tmp_path, monkeypatch):
    getaddrinfo = socket.getaddrinfo

    def resolve(host, *arguments, **options):
        assert host == "127.0.0.1", host
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(downloads, "SOURCES", {})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(datasets.BENCHMARKS, "dogs", len(DOGS))


@pytest.fixture
def server(tmp_path):
    (site := tmp_path / "site").mkdir()
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=site)
    ) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield site, f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def compute_md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def assert_download_fails(name, message, tmp_path):
    with pytest.raises(UserError, match=f"could not be downloaded.*{message}.*Put "):
        load_dataset(name, 4)
    assert [path for path in (tmp_path / "data").iterdir() if path.suffix != ".lock"] == []


def serve_archive(server, classes, count=1):
    site, url = server
    archive = Path(
        shutil.make_archive(
            site / "images", "tar", write_classes(site / "source/Images", classes, count).parent
        )
    )
    downloads.SOURCES["dogs"] = [HttpFiles({f"{url}/images.tar": compute_md5(archive)})]
    return archive


def serve_mirror(server, benchmark, labels, names, minimum_counts=()):
    site, url = server
    rows = []
    for index, label in enumerate(labels):
        Image.new("RGB", (4, 4), index).save(file := io.BytesIO(), "PNG")
        rows.append(
            {
                "image": {"bytes": file.getvalue(), "path": f"{index}.png" if index % 2 else None},
                "label": label,
            }
        )
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    files = {"train": rows[::2], "test": rows[1::2], "contrast": rows}
    (directory := site / f"datasets/owner/name/resolve/{COMMIT}/data").mkdir(parents=True)
    for name, contents in files.items():
        pq.write_table(
            pa.Table.from_pylist(contents, metadata=metadata), directory / f"{name}-00000-of-00001.parquet"
        )
    (info := site / "api/datasets/owner/name/revision/main").parent.mkdir(parents=True)
    siblings = [{"rfilename": f"data/{path.name}"} for path in directory.iterdir()]
    info.write_text(json.dumps({"id": "owner/name", "sha": COMMIT, "siblings": siblings}))
    mirror = HubMirror("owner/name", minimum_counts=minimum_counts, endpoint=url)
    downloads.SOURCES.setdefault(benchmark, []).append(mirror)


def test_archive_is_extracted_and_replaces_an_interrupted_download(server, tmp_path):
    serve_archive(server, DOGS)
    write_classes(tmp_path / "data/.download-dogs/Images", ["stale"])
    assert load_dataset("dogs", 4).test.classes == tuple(sorted(STANDARD["dogs"]["test"]))
    assert not (tmp_path / "data/.download-dogs").exists()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [(lambda path: path.write_bytes(b"<html>Quota exceeded</html>"), "has MD5"), (Path.unlink, "404")],
)
def test_corrupt_or_missing_file_is_rejected(corrupt, message, server, tmp_path):
    corrupt(serve_archive(server, DOGS[:2]))
    assert_download_fails("dogs", message, tmp_path)


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [(DOGS[1:], 1, f"missing or unexpected: {DOGS[0][:9]}"), (DOGS, 2, "expected 120 images")],
)
def test_wrong_classes_or_count_are_rejected(classes, count, message, server, tmp_path):
    serve_archive(server, classes, count)
    assert_download_fails("dogs", message, tmp_path)


@pytest.mark.parametrize(
    "create_source",
    [lambda url: HttpFiles({f"{url}/a.tar": ""}), lambda url: HubMirror("owner/name", endpoint=url)],
)
def test_unresponsive_server_times_out(create_source, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        downloads.SOURCES["dogs"] = [create_source(f"http://127.0.0.1:{listener.getsockname()[1]}")]
        assert_download_fails("dogs", "timed out", tmp_path)


def test_mirror_is_the_fallback_and_labels_are_matched_by_name(server):
    serve_archive(server, DOGS[:2]).unlink()
    serve_mirror(server, "dogs", range(120), DOGS[::-1])
    test = load_dataset("dogs", 4).test
    assert test.take(range(30))[:, 0, 0, 0].tolist() == [DOGS[::-1].index(name) for name in test.classes]


def test_mirror_with_unknown_class_is_rejected(server, tmp_path):
    serve_mirror(server, "dogs", range(120), ["poodle", *DOGS[1:]])
    assert_download_fails("dogs", "'poodle' is not a class of dogs", tmp_path)


@pytest.mark.parametrize("is_official_order", [True, False])
def test_cars_label_order_is_checked_by_class_counts(is_official_order, server, tmp_path, monkeypatch):
    assert len(CARS_MIRROR.minimum_counts) == 196 and 0 <= 16_185 - sum(CARS_MIRROR.minimum_counts) <= 15
    counts = [2] + [1] * 195
    monkeypatch.setitem(datasets.BENCHMARKS, "cars", sum(counts))
    serve_mirror(server, "cars", [0 if is_official_order else 5, *range(196)], [], counts)
    if is_official_order:
        dataset = load_dataset("cars", 4)
        assert (dataset.name, dataset.caveats, dataset.train.classes[0], dataset.train.counts[0]) == (
            "cars",
            (),
            "1",
            2,
        )
    else:
        assert_download_fails("cars", "class 1 has 1 images, not at least 2", tmp_path)


def test_zenodo_supplies_checksums(server, monkeypatch):
    site, url = server
    (directory := site / "records/1/files").mkdir(parents=True)
    for split_name, names in STANDARD["miniimagenet"].items():
        contents = {
            "image_data": np.zeros((len(names), 2, 2, 3), np.uint8),
            "class_dict": {n: [i] for i, n in enumerate(names)},
        }
        (directory / f"mini-imagenet-cache-{split_name}.pkl").write_bytes(pickle.dumps(contents))
    (site / "api/records").mkdir(parents=True)
    files = [{"key": path.name, "checksum": f"md5:{compute_md5(path)}"} for path in directory.iterdir()]
    (site / "api/records/1").write_text(json.dumps({"files": files}))
    downloads.SOURCES["miniimagenet"] = [ZenodoFiles([file["key"] for file in files], 1, url)]
    monkeypatch.setitem(datasets.BENCHMARKS, "miniimagenet", 100)
    assert load_dataset("miniImageNet", 2).val.classes == tuple(STANDARD["miniimagenet"]["val"])
