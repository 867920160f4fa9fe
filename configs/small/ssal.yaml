# Give DATASETS.SOURCE (labelled), DATASETS.TRAIN (the target images) and DATASETS.TEST.
_BASE_: fcos_source.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/small/fcos_source/model_final.pth
INPUT:
  TRAIN_SCALES: [0.6, 0.8, 1.0, 1.25]
  SOURCE:
    PHOTOMETRIC: 0.5
SOLVER:
  MAX_ITER: 400
  IMS_PER_BATCH: 2
  BASE_LR: 0.0003
ADAPT:
  TEACHER_SCALE: 1.25
  NORM_IMAGES: 128  # only for a source model with live batch norms
SSAL:
  ROUND_LR_FACTORS: [1.0, 1.0, 1.0]
  FULL_RATE_STEPS: 400
  DISCRIMINATOR_CONVS: 2
  REVERSAL: 0.1  # the paper's 0.01 needs its 25,000 steps to have an effect
OUTPUT_DIR: output/small/ssal
