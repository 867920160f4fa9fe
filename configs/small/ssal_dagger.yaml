_BASE_: ssal.yaml
SSAL:
  VARIANCE_TEST: True
  EXTENDED_TILES: True
  WHOLE_IMAGE_SHARE: 0.5
OUTPUT_DIR: output/small/ssal_dagger
