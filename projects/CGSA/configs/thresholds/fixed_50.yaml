_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    SCHEDULE: fixed
    HIGH: 0.5
OUTPUT_DIR: output/ablations/fixed_50
