_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 2
    SLOTS: 10
OUTPUT_DIR: output/ablations/depth2_n10_source
