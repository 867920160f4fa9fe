_BASE_: ../adapt_kitti.yaml
MODEL:
  WEIGHTS: output/source_only_kitti/model_final.pth
  HSA:
    ENABLED: False
ADAPT:
  CONTRAST:
    ENABLED: False
OUTPUT_DIR: output/mean_teacher_kitti
