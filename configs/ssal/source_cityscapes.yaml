_BASE_: ../base/fcos.yaml
MODEL:
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/ssal/source_cityscapes
