_BASE_: base.yaml
METHOD: cgsa
SOLVER:
  EPOCHS: 10.0
  BASE_LR: 0.00005
  HSA_LR_FACTOR: 16.0
EMA:
  HORIZON: 0.4
  MIN_HORIZON_STEPS: 100  # a teacher that keeps up with its student cannot steady it
ADAPT:
  NORM_IMAGES: 128
TEST:
  AT_START: True
