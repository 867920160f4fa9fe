_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 2
    SLOTS: 2
OUTPUT_DIR: output/ablations/depth2_n2_source
