_BASE_: ../source.yaml
MODEL:
  HSA:
    DEPTH: 3
    SLOTS: 3
OUTPUT_DIR: output/ablations/depth3_n3_source
