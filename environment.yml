name: fewshot_nb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      # jupyterlab, torch, torchvision, matplotlib, seaborn, papermill, nbdev, ipywidgets: see pyproject.toml
      - -e .[dev]
