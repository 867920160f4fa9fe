_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    SCHEDULE: exponential
OUTPUT_DIR: output/ablations/exponential
