_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 1
    SLOTS: 25
OUTPUT_DIR: output/ablations/depth1_n25_source
