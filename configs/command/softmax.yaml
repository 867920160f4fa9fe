# Laid over mean_teacher.yaml for DETR. Its softmax scores crowd near 1 and rise as it trains on
# them, so a teacher that follows the student labels ever more duplicates. This one stands still.
SOLVER:
  BASE_LR: 0.00002
  HSA_LR_FACTOR: 40.0
ADAPT:
  TEACHER: periodic
  TEACHER_PERIOD: 2000
  THRESHOLD:
    HIGH: 0.8
    LOW: 0.8
VERSION: 2
