_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth2_n8_source/model_final.pth
  HSA:
    DEPTH: 2
    SLOTS: 8
OUTPUT_DIR: output/ablations/depth2_n8_adapt
