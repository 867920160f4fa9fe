_BASE_: ../adapt.yaml
ADAPT:
  CONTRAST:
    ENABLED: false
OUTPUT_DIR: output/ablations/hsa_only
