_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth2_n6_source/model_final.pth
  HSA:
    DEPTH: 2
    SLOTS: 6
OUTPUT_DIR: output/ablations/depth2_n6_adapt
