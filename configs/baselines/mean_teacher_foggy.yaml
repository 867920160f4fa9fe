_BASE_: ../adapt_foggy.yaml
MODEL:
  WEIGHTS: output/source_only_cityscapes/model_final.pth
  HSA:
    ENABLED: False
ADAPT:
  CONTRAST:
    ENABLED: False
OUTPUT_DIR: output/mean_teacher_foggy
