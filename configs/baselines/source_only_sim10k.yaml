_BASE_: ../source_sim10k.yaml
MODEL:
  HSA:
    ENABLED: False
OUTPUT_DIR: output/source_only_sim10k
