# A model that trains in minutes on two CPU cores. Give DATASETS.TRAIN and DATASETS.TEST.
_BASE_: ../fast_slots.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_feature_backbone
    TIMM_NAME: resnet18.a1_in1k
    FREEZE_AT: 0
    FREEZE_NORM: False
  RTDETR:
    FUSION_WIDTH: 128
    LAYERS: 3
    QUERIES: 100
    DENOISING:
      QUERIES: 40
INPUT:
  SIZE: [256, 256]
SOLVER:
  IMS_PER_BATCH: 4
  WARMUP_ITERS: -1
EMA:
  MOMENTUM: -1.0
  RAMP_STEPS: 0
