_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    SCHEDULE: sigmoid
OUTPUT_DIR: output/ablations/sigmoid
