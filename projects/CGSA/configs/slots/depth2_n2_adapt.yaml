_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/depth2_n2_source/model_final.pth
  HSA:
    DEPTH: 2
    SLOTS: 2
OUTPUT_DIR: output/ablations/depth2_n2_adapt
