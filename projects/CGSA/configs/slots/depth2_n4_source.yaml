_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 2
    SLOTS: 4
OUTPUT_DIR: output/ablations/depth2_n4_source
