"""Under the README's `jupyter lab nbs/index.ipynb` the server's root is nbs/, so nothing outside it can be loaded."""

import json
import shutil

from browser import open_jupyterlab, requires_chromium, scroll_to_cell
from helpers import ROOT

SIGNATURE_NOTEBOOKS = ["01_dm_siamese", "02_sacm", "03_mct_film", "04_multilevel_attention", "05_dl_fsl"]


def test_no_notebook_links_an_image():
    for path in ROOT.glob("nbs/*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        assert not any(
            "![" in "".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"
        ), path


@requires_chromium
def test_signature_figures_load(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    with open_jupyterlab(tmp_path, "nbs/index.ipynb") as page:
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        for name in SIGNATURE_NOTEBOOKS:
            page.evaluate(
                """async path => {
                    const options = {kernelPreference: {shouldStart: false, canStart: false}};
                    await (await jupyterapp.commands.execute('docmanager:open', {path, ...options})).revealed;
                }""",
                f"{name}.ipynb",
            )
            page.wait_for_function(f"jupyterapp.shell.currentWidget.context.path === '{name}.ipynb'")
            scroll_to_cell(page, "show_recorded")
            page.wait_for_function(
                "jupyterapp.shell.currentWidget.node.querySelector('.jp-RenderedImage img')?.naturalWidth > 800"
            )
