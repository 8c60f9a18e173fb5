"""Run notebooks with their defaults and save their outputs, without widgets, stderr or execution counts."""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import papermill
from PIL import Image

Output = dict[str, Any]


def compress_png(encoded: str) -> dict[str, str]:
    """Return the base64 image by MIME type: a 256-colour PNG for a plot, or a JPEG for photos, whichever is smaller."""
    image = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(png := io.BytesIO(), "PNG", optimize=True)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80, optimize=True)
    mime_type, file = ("image/png", png) if png.tell() < jpeg.tell() else ("image/jpeg", jpeg)
    return {mime_type: base64.b64encode(file.getvalue()).decode()}


def clean_outputs(outputs: list[Output]) -> list[Output]:
    cleaned: list[Output] = []
    for output in outputs:
        data = output.get("data", {})
        if output.get("name") == "stderr" or "application/vnd.jupyter.widget-view+json" in data:
            continue
        if "image/png" in data:
            data |= compress_png(data.pop("image/png"))
        if output["output_type"] == "stream" and cleaned and cleaned[-1]["output_type"] == "stream":
            cleaned[-1]["text"] += output["text"]
        else:
            cleaned.append(output | ({"execution_count": None} if "execution_count" in output else {}))
    return cleaned


def save_outputs(path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        papermill.execute_notebook(path, copy := Path(directory) / path.name, progress_bar=False)
        outputs = {cell["id"]: cell.get("outputs", []) for cell in json.loads(copy.read_bytes())["cells"]}
    notebook = json.loads(path.read_bytes())
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code" and "recorded" not in cell["metadata"].get("tags", []):
            cell["outputs"] = clean_outputs(outputs.get(cell["id"], []))
    path.write_text(
        json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        save_outputs(Path(name))
