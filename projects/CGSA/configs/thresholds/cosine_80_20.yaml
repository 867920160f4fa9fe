_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    HIGH: 0.8
    LOW: 0.2
OUTPUT_DIR: output/ablations/cosine_80_20
