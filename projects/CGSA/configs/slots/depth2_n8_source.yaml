_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 2
    SLOTS: 8
OUTPUT_DIR: output/ablations/depth2_n8_source
