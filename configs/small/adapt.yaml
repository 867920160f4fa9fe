_BASE_: base.yaml
METHOD: cgsa
MODEL:
  WEIGHTS: output/small/source/model_final.pth
SOLVER:
  MAX_ITER: 400
  BASE_LR: 0.00005
  BACKBONE_LR_FACTOR: 0.5
  HSA_LR_FACTOR: 8.0
EMA:
  HORIZON: 0.4
  MIN_HORIZON_STEPS: 100  # a teacher that keeps up with its student cannot steady it
ADAPT:
  NORM_IMAGES: 128
TEST:
  AT_START: True
OUTPUT_DIR: output/small/adapt
