# Stage 0, optional. DATASETS.TRAIN may be any image folder; the result is for MODEL.HSA.WEIGHTS.
_BASE_: base/cgsa.yaml
METHOD: hsa_pretraining
MODEL:
  CLASS_NAMES: [object]  # the detector takes no part, so it is the smallest there is
  RESNETS:
    DEPTH: 18
DATASETS:
  TRAIN: [coco_train2017_images]
SOLVER:
  EPOCHS: 100.0
  HSA_LR_FACTOR: 1.0  # our choice: the paper gives no rate for this stage
VIS_PERIOD: 5000
OUTPUT_DIR: output/pretrain_hsa
