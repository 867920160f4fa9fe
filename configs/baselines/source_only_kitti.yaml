_BASE_: ../source_kitti.yaml
MODEL:
  HSA:
    ENABLED: False
OUTPUT_DIR: output/source_only_kitti
