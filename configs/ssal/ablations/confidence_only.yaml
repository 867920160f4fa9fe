_BASE_: ../ssal_sim10k.yaml
SSAL:
  PASSES: 1
  ALIGNMENT: false
OUTPUT_DIR: output/ssal/confidence_only
