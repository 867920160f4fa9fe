import os
from pathlib import Path

from cgsa.settings import apply, default_config

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("CGSA_SHARED", ROOT.parent / "shared"))


def config(*layers):
    cfg = default_config()
    cfg.MODEL.DEVICE, cfg.DATALOADER.NUM_WORKERS = "cpu", 0
    for settings in layers:
        apply(cfg, settings)
    return cfg
