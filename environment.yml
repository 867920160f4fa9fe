name: cgsa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.13,<3.15  # the newest that Detectron2 is built for
  - detectron2=0.6=cpu*
  - defusedxml
  - jinja2
  - matplotlib-base
  - py-opencv
  - rich
  - safetensors
  - scikit-learn
  - scipy
  - timm
  - transformers>=5
  - onnx
  - onnxscript
  - onnxruntime
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - pip
  - setuptools>=77
