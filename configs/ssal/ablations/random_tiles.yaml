_BASE_: ../ssal_sim10k.yaml
SSAL:
  PSEUDO_LABELS: false
  RANDOM_TILES: true
OUTPUT_DIR: output/ssal/random_tiles
