_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth3_n4_source/model_final.pth
  HSA:
    DEPTH: 3
    SLOTS: 4
OUTPUT_DIR: output/ablations/depth3_n4_adapt
