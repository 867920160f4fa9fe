_BASE_: source_voc.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/ssal/source_voc/model_final.pth
DATASETS:
  SOURCE: [pascal_voc_2007_trainval, pascal_voc_2012_trainval]
  TRAIN: [clipart1k_train]
  TEST: [clipart1k_test]
SOLVER:
  MAX_ITER: 25000
OUTPUT_DIR: output/ssal/ssal_clipart
