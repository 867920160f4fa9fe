_BASE_: ../adapt_sim10k.yaml
MODEL:
  WEIGHTS: output/source_only_sim10k/model_final.pth
  HSA:
    ENABLED: False
ADAPT:
  CONTRAST:
    ENABLED: False
OUTPUT_DIR: output/mean_teacher_sim10k
