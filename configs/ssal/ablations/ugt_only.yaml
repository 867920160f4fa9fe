_BASE_: ../ssal_sim10k.yaml
SSAL:
  PSEUDO_LABELS: false
OUTPUT_DIR: output/ssal/ugt_only
