# What the `cgsa` command starts from. The model, the batch and the length are filled in by it.
SOLVER:
  WARMUP_ITERS: -1
  CHECKPOINT_PERIOD: 200
  CHECKPOINTS_KEPT: 1
EMA:
  MOMENTUM: -1.0
  RAMP_STEPS: 0
VERSION: 2
