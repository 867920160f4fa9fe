_BASE_: ../source.yaml
MODEL:
  HSA:
    LOSS: l1
OUTPUT_DIR: output/ablations/l1_source
