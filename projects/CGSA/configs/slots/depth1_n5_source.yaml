_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 1
    SLOTS: 5
OUTPUT_DIR: output/ablations/depth1_n5_source
