_BASE_: ../ssal_sim10k.yaml
SSAL:
  WHOLE_IMAGE_SHARE: 0.5
OUTPUT_DIR: output/ssal/fi_dagger
