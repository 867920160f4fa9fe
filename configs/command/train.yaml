_BASE_: ../small/source.yaml
MODEL:
  HSA:
    ENABLED: False  # `cgsa adapt` attaches slots
SOLVER:
  EPOCHS: 30.0
  CHECKPOINT_PERIOD: 200
  CHECKPOINTS_KEPT: 1
