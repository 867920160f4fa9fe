_BASE_: ../adapt.yaml
MODEL:
  WEIGHTS: output/ablations/l1_source/model_final.pth
  HSA:
    LOSS: l1
OUTPUT_DIR: output/ablations/l1_adapt
