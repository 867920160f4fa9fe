_BASE_: base/adapt.yaml
MODEL:
  WEIGHTS: output/source_cityscapes/model_final.pth
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
DATASETS:
  TRAIN: [bdd100k_2018_train_daytime]
  TEST: [bdd100k_2018_val_daytime]
OUTPUT_DIR: output/adapt_bdd
