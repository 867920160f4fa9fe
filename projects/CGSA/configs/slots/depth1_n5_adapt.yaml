_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth1_n5_source/model_final.pth
  HSA:
    DEPTH: 1
    SLOTS: 5
OUTPUT_DIR: output/ablations/depth1_n5_adapt
