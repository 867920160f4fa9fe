# Trained on the target's labels: an upper bound, not adaptation.
_BASE_: source_only_sim10k.yaml
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/oracle_cityscapes_car
