_BASE_: ../ssal_sim10k.yaml
SSAL:
  LOCALISATION_TEST: false
OUTPUT_DIR: output/ssal/no_localisation
