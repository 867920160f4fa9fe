_BASE_: ../base/fcos.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_feature_backbone
    TIMM_NAME: resnet101.tv_in1k
DATASETS:
  TRAIN: [pascal_voc_2007_trainval, pascal_voc_2012_trainval]
  TEST: [clipart1k_test]
TEST:
  PROTOCOL: voc07
OUTPUT_DIR: output/ssal/source_voc
