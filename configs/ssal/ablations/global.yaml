_BASE_: ../ssal_sim10k.yaml
SSAL:
  PSEUDO_LABELS: false
  WHOLE_IMAGE_SHARE: 1.0
  PASSES: 1
OUTPUT_DIR: output/ssal/global
