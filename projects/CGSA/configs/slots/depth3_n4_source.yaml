_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 3
    SLOTS: 4
OUTPUT_DIR: output/ablations/depth3_n4_source
