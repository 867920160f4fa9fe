_BASE_: base/source.yaml
MODEL:
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/source_cityscapes
