_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth2_n10_source/model_final.pth
  HSA:
    DEPTH: 2
    SLOTS: 10
OUTPUT_DIR: output/ablations/depth2_n10_adapt
