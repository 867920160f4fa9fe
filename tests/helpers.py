import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from detectron2.modeling import build_model

from cgsa.settings import apply, default_config

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("CGSA_SHARED", ROOT.parent / "shared"))


def config(*layers):
    cfg = default_config()
    cfg.MODEL.DEVICE, cfg.DATALOADER.NUM_WORKERS = "cpu", 0
    for settings in layers:
        apply(cfg, settings)
    return cfg


TINY_BACKBONE = {
    "MODEL.PRETRAINED": False,
    "MODEL.PRECISION": "fp32",
    "MODEL.BACKBONE.NAME": "build_timm_feature_backbone",
    "MODEL.BACKBONE.TIMM_NAME": "test_resnet",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.BACKBONE.FREEZE_NORM": False,
    "INPUT.SIZE": [64, 96],
}
TINY_DETECTOR = {
    "MODEL.RTDETR.ENCODER_WIDTH": 32,
    "MODEL.RTDETR.ENCODER_HIDDEN": 32,
    "MODEL.RTDETR.FUSION_WIDTH": 16,
    "MODEL.RTDETR.WIDTH": 32,
    "MODEL.RTDETR.HIDDEN": 32,
    "MODEL.RTDETR.HEADS": 2,
    "MODEL.RTDETR.LAYERS": 2,
    "MODEL.RTDETR.QUERIES": 20,
    "MODEL.RTDETR.DENOISING.QUERIES": 8,
    "MODEL.HSA.GRID": 4,
    "MODEL.HSA.WIDTH": 16,
    "MODEL.HSA.DECODER_WIDTH": 16,
}
TINY = TINY_BACKBONE | TINY_DETECTOR | {"MODEL.HSA.ENCODER": "backbone", "MODEL.HSA.SLOTS": 3}
TINY_VIT = {"MODEL.HSA.ENCODER": "timm/test_vit", "MODEL.HSA.ENCODER_SIZE": 64}
TINY_FCOS = TINY_BACKBONE | {
    "MODEL.META_ARCHITECTURE": "DropoutFCOS",
    "MODEL.HSA.ENABLED": False,
    "MODEL.FCOS.WIDTH": 64,
    "MODEL.FCOS.CONVS": 1,
    "MODEL.FCOS.STRIDE_UNITS": True,
    "INPUT.KEEP_ASPECT": True,
    "TEST.DETECTIONS_PER_IMAGE": 20,
}
SHORT = {
    "SOLVER.MAX_ITER": 4,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.WARMUP_ITERS": 0,
    "EMA.MOMENTUM": 0.5,
    "EMA.RAMP_STEPS": 0,
}
# A barely trained teacher passes only a threshold this low.
EAGER_TEACHER = {"METHOD": "cgsa", "ADAPT.THRESHOLD.HIGH": 0.01, "ADAPT.THRESHOLD.LOW": 0.005}
COMMITTEE = {"ADAPT.TEACHER": "committee", "ADAPT.NORM_IMAGES": 4, "HEALTH.ENABLED": True}
NAMES = {"MODEL.CLASS_NAMES": ["car", "person", "bus"]}


def words(*layers):
    merged = {key: value for settings in layers for key, value in settings.items()}
    return [str(word) for pair in merged.items() for word in pair]


def tiny_model(*layers):
    torch.manual_seed(0)
    return build_model(config(TINY, NAMES, *layers))


def random_image(height=50, width=70, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (3, height, width), dtype=torch.uint8, generator=generator)


def final(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)


def assert_same_tensors(first, second):
    assert first.keys() == second.keys()
    for key, value in first.items():
        if isinstance(value, dict):
            assert_same_tensors(value, second[key])
        elif isinstance(value, list):
            assert all(map(torch.equal, value, second[key])), key
        else:
            assert torch.equal(value, second[key]), key


def python(*arguments, cwd=ROOT, **environment):
    """A started Python process that finds the package of this checkout."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def succeed(process):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0, output
    return output


def train_net(settings, *flags):
    return python(
        "train_net.py", "--config-file", "configs/base/cgsa.yaml", *flags, *words(settings)
    )


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)
