name: cgsa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - py-opencv
  - scipy
  - timm
  - safetensors
  - rich
  - matplotlib-base
  - jinja2
  - scikit-learn
  - defusedxml
  - transformers
  - onnx
  - onnxruntime
  - onnxscript
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - pip
