_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth3_n2_source/model_final.pth
  HSA:
    DEPTH: 3
    SLOTS: 2
OUTPUT_DIR: output/ablations/depth3_n2_adapt
