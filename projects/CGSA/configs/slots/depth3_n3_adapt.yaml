_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth3_n3_source/model_final.pth
  HSA:
    DEPTH: 3
    SLOTS: 3
OUTPUT_DIR: output/ablations/depth3_n3_adapt
