# Trained on the target's labels: an upper bound, not adaptation.
_BASE_: source_only_cityscapes.yaml
DATASETS:
  TRAIN: [bdd100k_2018_train_daytime]
  TEST: [bdd100k_2018_val_daytime]
OUTPUT_DIR: output/oracle_bdd
