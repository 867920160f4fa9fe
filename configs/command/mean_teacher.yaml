# Laid over adapt.yaml where the teacher is no committee.
INPUT:
  STRONG:
    JITTER_STRENGTH: [0.4, 0.4, 0.4, 0.1]
    GREY: 0.2
    BLUR: 0.5
SOLVER:
  BASE_LR: 0.00005
  BACKBONE_LR_FACTOR: 0.1
  HSA_LR_FACTOR: 16.0
  FINAL_LR_FACTOR: 1.0
EMA:
  HORIZON: 0.4
  MIN_HORIZON_STEPS: 100  # a teacher that keeps up with its student cannot steady it
ADAPT:
  THRESHOLD:
    HIGH: 0.55
    LOW: 0.4
  CONTRAST:
    SCORE_FLOOR: -1.0
VERSION: 2
