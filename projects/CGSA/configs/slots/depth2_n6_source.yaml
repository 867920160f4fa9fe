_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 2
    SLOTS: 6
OUTPUT_DIR: output/ablations/depth2_n6_source
