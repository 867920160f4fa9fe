_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    HIGH: 0.8
OUTPUT_DIR: output/ablations/cosine_80_40
