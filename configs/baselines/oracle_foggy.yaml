# Trained on the target's labels: an upper bound, not adaptation.
_BASE_: source_only_cityscapes.yaml
DATASETS:
  TRAIN: [foggy_cityscapes_train_0.02]
  TEST: [foggy_cityscapes_val_0.02]
OUTPUT_DIR: output/oracle_foggy
