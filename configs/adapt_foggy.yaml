_BASE_: base/adapt.yaml
MODEL:
  WEIGHTS: output/source_cityscapes/model_final.pth
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
DATASETS:
  TRAIN: [foggy_cityscapes_train_0.02]
  TEST: [foggy_cityscapes_val_0.02]
OUTPUT_DIR: output/adapt_foggy
