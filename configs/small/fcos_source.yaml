# A narrow FCOS on ResNet-18 that trains in minutes on two CPU cores.
MODEL:
  META_ARCHITECTURE: DropoutFCOS
  BACKBONE:
    NAME: build_timm_feature_backbone
    TIMM_NAME: resnet18.a1_in1k
    FREEZE_AT: 2
  FCOS:
    WIDTH: 96
    CONVS: 2
    STRIDE_UNITS: True
    NMS: 0.45  # under SSAL.IOU, or a pass's weak duplicates would count as votes
  HSA:
    ENABLED: False
INPUT:
  KEEP_ASPECT: True
  SIZE: [256, 512]
  SOURCE:
    PHOTOMETRIC: 0.0
    ZOOM_OUT: 0.0
    IOU_CROP: 0.0
SOLVER:
  MAX_ITER: 900
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.2
  WARMUP_ITERS: -1
  FINAL_LR_FACTOR: 0.05
  CLIP_NORM: 10.0
EMA:
  MOMENTUM: 0.0
TEST:
  DETECTIONS_PER_IMAGE: 100
OUTPUT_DIR: output/small/fcos_source
VERSION: 2
