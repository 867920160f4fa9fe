_BASE_: ../ssal_sim10k.yaml
SSAL:
  EXTENDED_TILES: true
OUTPUT_DIR: output/ssal/et_dagger
