# For DETR. Its softmax scores crowd near 1 and rise as it trains on them, so a teacher that follows
# the student labels more and more duplicates. This one is strict, and stands still for long.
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
