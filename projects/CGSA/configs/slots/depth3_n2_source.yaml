_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 3
    SLOTS: 2
OUTPUT_DIR: output/ablations/depth3_n2_source
