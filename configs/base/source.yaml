_BASE_: cgsa.yaml
METHOD: supervised
MODEL:
  WEIGHTS: https://github.com/lyuwenyu/storage/releases/download/v0.1/rtdetrv2_r50vd_6x_coco_ema.pth
SOLVER:
  EPOCHS: 72.0
  IMS_PER_BATCH: 16
  BASE_LR: 0.0001
EMA:
  MOMENTUM: 0.9999
  RAMP_STEPS: 2000
