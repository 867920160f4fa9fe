_BASE_: ../ssal_sim10k.yaml
SSAL:
  ROUNDS: [0, 10000, 10000]
SOLVER:
  MAX_ITER: 20000
  WARMUP_ITERS: 0
OUTPUT_DIR: output/ssal/no_r0
