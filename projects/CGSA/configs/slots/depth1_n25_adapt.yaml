_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth1_n25_source/model_final.pth
  HSA:
    DEPTH: 1
    SLOTS: 25
OUTPUT_DIR: output/ablations/depth1_n25_adapt
