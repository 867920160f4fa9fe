# RT-DETRv2-R50 with 5 x 5 slots on DINO ViT-B/16. What is not set here or in the two stages'
# files is the paper's too: see the defaults in cgsa/config.py.
MODEL:
  RTDETR:
    MATCHER:
      GAMMA: 1.5
INPUT:
  # 480 to 800 pixels in steps of 32, with 640 three times as likely.
  TRAIN_SCALES: [0.75, 0.8, 0.85, 0.9, 0.95, 1.0, 1.0, 1.0, 1.05, 1.1, 1.15, 1.2, 1.25]
VIS_PERIOD: 200
VERSION: 2
