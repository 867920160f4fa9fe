_BASE_: ../ssal_sim10k.yaml
SSAL:
  VARIANCE_TEST: true
OUTPUT_DIR: output/ssal/pl_dagger
