_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth2_n4_source/model_final.pth
  HSA:
    DEPTH: 2
    SLOTS: 4
OUTPUT_DIR: output/ablations/depth2_n4_adapt
