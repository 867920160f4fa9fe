_BASE_: ssal_sim10k.yaml
SSAL:
  VARIANCE_TEST: True
  EXTENDED_TILES: True
  WHOLE_IMAGE_SHARE: 0.5
OUTPUT_DIR: output/ssal/dagger_sim10k
