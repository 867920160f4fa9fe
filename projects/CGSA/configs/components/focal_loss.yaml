_BASE_: ../adapt.yaml
MODEL:
  RTDETR:
    LOSS:
      CLASS_LOSS: focal
OUTPUT_DIR: output/ablations/focal_loss
