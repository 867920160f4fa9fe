_BASE_: ../ssal_sim10k.yaml
SSAL:
  PSEUDO_LABELS: false
  ANCHORS: certain
OUTPUT_DIR: output/ssal/certain_tiles
