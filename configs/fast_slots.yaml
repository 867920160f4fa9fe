# Slots on the detector's own features, with narrow decoders: no second network, little extra time.
MODEL:
  HSA:
    ENABLED: True
    ENCODER: backbone
    GUIDED: True
    GRID: 16
    WIDTH: 128
    DECODER_WIDTH: 128
VERSION: 2
