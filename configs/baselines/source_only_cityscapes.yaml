_BASE_: ../source_cityscapes.yaml
MODEL:
  HSA:
    ENABLED: False
DATASETS:
  TEST: [foggy_cityscapes_val_0.02]
OUTPUT_DIR: output/source_only_cityscapes
