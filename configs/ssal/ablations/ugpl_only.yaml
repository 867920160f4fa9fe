_BASE_: ../ssal_sim10k.yaml
SSAL:
  ALIGNMENT: false
OUTPUT_DIR: output/ssal/ugpl_only
