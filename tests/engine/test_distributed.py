import copy
import json
import signal
import socket

import pytest
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from cgsa.demo.scenes import write_scenes
from cgsa.engine.launch import launch
from cgsa.engine.run import Run
from cgsa.engine.testing import evaluate_only
from cgsa.methods.cgsa.thresholds import Threshold
from tests.helpers import COMMITTEE, assert_same_tensors, config, succeed, train_net, wait_for


def adapt_with_one_blind_rank(cfg, folder):
    run = Run(cfg)
    trainer, rank = run.build_trainer(run.cfg), comm.get_rank()
    if rank == 1:
        trainer.method.threshold = Threshold(schedule="fixed", high=1.0, low=0.0)
    labels = 0
    with EventStorage() as trainer.storage:
        for trainer.iter in range(4):
            if (trainer.iter, rank) == (3, 1):
                state = copy.deepcopy(trainer.method.state_dict())
                trainer.method.contrast.projection.weight.register_hook(
                    lambda grad: grad * torch.nan
                )
            trainer.run_step()
            labels += trainer.storage.latest()["pseudo_labels"][0]
    if rank == 1:
        assert_same_tensors(trainer.method.state_dict(), state)
    torch.save(
        (labels, trainer.skipped_in_a_row, trainer.method.state_dict()), folder / f"{rank}.pth"
    )


@pytest.mark.parametrize("teacher", ["ema", "committee"])
def test_ranks_stay_identical_when_one_has_no_pseudo_label_or_a_bad_gradient(
    adaptation, tmp_path, teacher
):
    cfg = config(
        adaptation, {"ADAPT.TEACHER": teacher}, {"SOLVER.IMS_PER_BATCH": 4, "ADAPT.NORM_IMAGES": 4}
    )
    launch(adapt_with_one_blind_rank, 2, use_cuda=False, args=(cfg, tmp_path))
    (seen, skipped, first), (blind, also_skipped, second) = (
        torch.load(tmp_path / f"{n}.pth") for n in (0, 1)
    )
    assert seen > 0 and blind == 0 and skipped == also_skipped == 1
    assert first["contrast.prototypes"].any()
    assert_same_tensors(first, second)


@pytest.mark.parametrize("machines", [1, 2])
def test_two_ranks_from_the_command_line_score_like_one(adaptation, tmp_path, machines):
    """Seven images do not divide between two ranks. Clear ones, on which the source scores too."""
    settings = adaptation | {
        **(COMMITTEE if machines == 1 else {}),
        "DATASETS.TEST": write_scenes(tmp_path / "clear", 7, foggy=False, seed=1),
        "MODEL.DEVICE": "cpu",
        "SOLVER.IMS_PER_BATCH": 4,
        "SOLVER.ACCUMULATE": 2,
        "TEST.IMS_PER_BATCH": 1,
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}" if machines > 1 else "auto"
    flags = ["--num-gpus", 2 // machines, "--num-machines", machines, "--dist-url", url]
    for process in [train_net(settings, *flags, "--machine-rank", n) for n in range(machines)]:
        succeed(process)
    sharded = json.loads((settings["OUTPUT_DIR"] / "inference/scores.json").read_text())
    (single,) = evaluate_only(config(settings), resume=True)
    assert sharded["AP50"] > 0
    assert sharded["per_class_AP50"] == pytest.approx(single.per_class_ap50)
    assert sharded["AP"] == pytest.approx(single.summary["AP"])


def test_ctrl_c_saves_and_stops_every_rank(adaptation):
    endless = {"SOLVER.MAX_ITER": 9999, "SOLVER.CHECKPOINT_PERIOD": 0, "MODEL.DEVICE": "cpu"}
    folder = adaptation["OUTPUT_DIR"]
    flags = ["--num-gpus", 2, "--dist-url", "auto"]
    process = train_net(adaptation | endless | {"VIS_PERIOD": 1}, *flags)
    wait_for(folder / "slots", process)
    process.send_signal(signal.SIGINT)
    output, _ = process.communicate(timeout=90)
    assert process.returncode == 130 and "--resume to go on" in output and "Traceback" not in output
    assert torch.load(folder / (folder / "last_checkpoint").read_text())["role"] == "teacher"
