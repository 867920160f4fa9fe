# A tiny model for the drawn scenes of `make demo`. It starts untrained, so nothing is downloaded.
_BASE_: ../fast_slots.yaml
MODEL:
  PRETRAINED: False
  BACKBONE:
    NAME: build_timm_feature_backbone
    TIMM_NAME: resnet10t
    FREEZE_AT: 0
    FREEZE_NORM: False
  RTDETR:
    ENCODER_WIDTH: 96
    ENCODER_HIDDEN: 192
    FUSION_WIDTH: 48
    WIDTH: 96
    HIDDEN: 256
    HEADS: 4
    LAYERS: 2
    QUERIES: 25
    DENOISING:
      QUERIES: 14
  HSA:
    GRID: 12
    WIDTH: 64
    DECODER_WIDTH: 64
INPUT:
  SIZE: [128, 192]
SOLVER:
  IMS_PER_BATCH: 8
  WARMUP_ITERS: -1
EMA:
  MOMENTUM: -1.0
  RAMP_STEPS: 0
