_BASE_: ../adapt.yaml
ADAPT:
  TEACHER: periodic
OUTPUT_DIR: output/ablations/periodic_teacher
