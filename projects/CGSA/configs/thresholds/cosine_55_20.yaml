_BASE_: ../adapt.yaml
ADAPT:
  THRESHOLD:
    LOW: 0.2
OUTPUT_DIR: output/ablations/cosine_55_20
