import json
import shutil
import signal

import cv2
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.utils.events import EventStorage
from detectron2.utils.visualizer import Visualizer

import cgsa
from cgsa.engine.run import Run
from cgsa.engine.testing import evaluate_only
from cgsa.errors import TrainingError, UserError
from cgsa.settings import load_config
from tests.helpers import TINY_VIT, assert_same_tensors, config, final, train_net, wait_for, words


def test_a_run_that_is_stopped_and_killed_ends_bit_for_bit_like_an_unbroken_one(
    adaptation, tmp_path
):
    folder = adaptation["OUTPUT_DIR"]
    settings = adaptation | {
        "SOLVER.MAX_ITER": 40,
        "SOLVER.CHECKPOINT_PERIOD": 1,
        "ADAPT.NORM_IMAGES": 4,
    }
    settings |= {"DATALOADER.NUM_WORKERS": 1, "MODEL.DEVICE": "cpu"}
    process = train_net(settings)
    wait_for(folder / "last_checkpoint", process)
    process.send_signal(signal.SIGTERM)
    assert "--resume to go on" in process.communicate(timeout=60)[0].splitlines()[-1]
    assert process.returncode == 130

    process = train_net(settings, "--resume")
    wait_for(folder / "model_0000020.pth", process)
    process.kill()
    process.wait()
    assert not (folder / "model_final.pth").exists()

    options = words(settings, {"DATALOADER.NUM_WORKERS": 0})
    Run(load_config("cgsa://base/cgsa.yaml", options), resume=True).train()
    Run(load_config(folder / "config.yaml", ["OUTPUT_DIR", str(tmp_path / "unbroken")])).train()
    resumed, unbroken = final(folder), final(tmp_path / "unbroken")
    assert_same_tensors(resumed["method"], unbroken["method"])
    assert_same_tensors(resumed["optimizer"]["state"], unbroken["optimizer"]["state"])
    assert resumed["method"]["contrast.seen"].any()
    assert len(list(folder.glob("model_0*.pth"))) == 2


def test_target_labels_change_nothing_and_the_teacher_is_what_is_delivered(
    adaptation, scenes, tmp_path
):
    content = json.loads(scenes.fog.read_text())
    scrambled = content | {
        "images": content["images"][::-1],
        "annotations": [one | {"category_id": 0} for one in content["annotations"][::2]],
    }
    (tmp_path / "scrambled.json").write_text(json.dumps(scrambled))
    results = []
    for number, data in enumerate(
        [None, scenes.fog, f"{tmp_path}/scrambled.json::{scenes.fog.parent}"]
    ):
        scored = (
            {"DATASETS.TRAIN": data, "DATASETS.TEST": data, "TEST.EVAL_PERIOD": 1} if data else {}
        )
        Run(config(adaptation, scored, {"OUTPUT_DIR": tmp_path / str(number)})).train()
        results.append(final(tmp_path / str(number)))
    for other in results[1:]:
        assert_same_tensors(results[0]["model"], other["model"])
    key, state = "detector.selection.class_head.weight", results[0]["method"]
    assert torch.equal(results[0]["model"][key], state[f"average.model.{key}"])
    assert not torch.equal(results[0]["model"][key], state[f"student.{key}"])


def test_stock_predictor_and_visualizer_work_on_a_run(adaptation, scenes):
    folder = adaptation["OUTPUT_DIR"]
    settings = {"METHOD": "supervised", "MODEL.WEIGHTS": "", "DATASETS.TRAIN": scenes.clear}
    Run(config(adaptation, TINY_VIT, settings)).train()
    cfg = get_cfg()
    cgsa.add_cgsa_config(cfg)
    cfg.merge_from_file(str(folder / "config.yaml"))
    cfg.MODEL.WEIGHTS = str(folder / "model_final.pth")
    image = cv2.imread(str(scenes.fog_images / "0000.png"))
    stock = DefaultPredictor(cfg)(image)["instances"].to("cpu")
    torch.testing.assert_close(stock.scores, cgsa.load(folder, precision="fp32")(image).scores)
    drawn = Visualizer(image, MetadataCatalog.get(cfg.DATASETS.TRAIN[0])).draw_instance_predictions(
        stock[:3]
    )
    assert (drawn.get_image() != image).any()

    saved = final(folder)
    key = "hsa.tokens.vit.pos_embed"
    assert saved["model"][key].data_ptr() == saved["method"][f"student.{key}"].data_ptr()


def test_eval_only_names_the_model_and_leaves_the_run_alone(adaptation, scenes):
    cfg = config(
        adaptation, {"DATASETS.TEST": scenes.fog, "TEST.STUDENT": True, "TEST.AT_START": True}
    )
    scores = Run(cfg).train()
    assert [one.model for one in scores] == ["source", "student", "teacher"]
    saved = (adaptation["OUTPUT_DIR"] / "config.yaml").read_text()
    for resume, expected in [(False, scores[0]), (True, scores[2])]:
        (again,) = evaluate_only(cfg, resume=resume)
        assert (again.model, again.ap50) == (expected.model, pytest.approx(expected.ap50))
    assert (adaptation["OUTPUT_DIR"] / "config.yaml").read_text() == saved


def test_a_folder_never_mixes_runs(adaptation, scenes, tmp_path):
    images = shutil.copytree(scenes.fog_images, tmp_path / "images")
    adaptation |= {"DATASETS.TRAIN": images}
    Run(config(adaptation)).train()
    with pytest.raises(UserError, match="already holds a run"):
        Run(config(adaptation))
    with pytest.raises(UserError, match=r"SOLVER.BASE_LR was 0.0001, is 0.1"):
        Run(config(adaptation, {"SOLVER.BASE_LR": 0.1}), resume=True)
    Run(config(adaptation, {"SOLVER.MAX_ITER": 6}), resume=True, may_extend=True).train()
    assert final(adaptation["OUTPUT_DIR"])["iteration"] == 5

    (images / "0000.png").unlink()
    with pytest.raises(UserError, match="images are not those"):
        Run(config(adaptation, {"SOLVER.MAX_ITER": 6}), resume=True).train()
    (tmp_path / "config.yaml").write_text("someone else's")
    with pytest.raises(UserError, match=r"already holds config\.yaml"):
        Run(config(adaptation, {"OUTPUT_DIR": tmp_path}), resume=True)


def test_a_full_disk_leaves_the_last_checkpoint_whole(adaptation):
    folder = adaptation["OUTPUT_DIR"]
    folder.mkdir()
    (folder / ".model_0000001.pth.partial").symlink_to("/dev/full")
    cfg = config(adaptation, {"SOLVER.CHECKPOINT_PERIOD": 1})
    with pytest.raises(UserError, match=r"cannot write .*model_0000001\.pth"):
        Run(cfg).train()
    assert (folder / "last_checkpoint").read_text() == "model_0000000.pth"
    Run(cfg, resume=True).train()
    assert final(folder)["iteration"] == 3


def test_non_finite_steps_leave_no_trace_and_repeated_ones_stop_the_run(adaptation):
    run = Run(config(adaptation, {"SOLVER.MAX_SKIPPED_STEPS": 3}))
    trainer = run.build_trainer(run.cfg)
    with EventStorage() as trainer.storage:
        trainer.run_step()
        before = {key: value.clone() for key, value in trainer.method.state_dict().items()}
        trainer.method.student.detector.backbone.register_forward_pre_hook(
            lambda _, args: args[0] * torch.nan
        )
        for trainer.iter in (1, 2):
            trainer.run_step()
        assert_same_tensors(trainer.method.state_dict(), before)
        trainer.iter = 3
        with pytest.raises(TrainingError, match=r"step 3 gave a non-finite .*000\d\.png"):
            trainer.run_step()


def test_a_teacher_that_finds_nothing_is_tolerated_for_a_while(adaptation, tmp_path):
    blind = {"ADAPT.THRESHOLD.HIGH": 1, "ADAPT.THRESHOLD.LOW": 1, "ADAPT.MAX_EMPTY_STEPS": 5}
    Run(config(adaptation, blind)).train()
    with pytest.raises(TrainingError, match=r"found nothing over 1\.00 for 5 steps"):
        Run(config(adaptation, blind, {"SOLVER.MAX_ITER": 9, "OUTPUT_DIR": tmp_path / "b"})).train()


def test_accumulated_passes_give_the_gradient_of_the_whole_batch(adaptation):
    """With fixed norms and no noise, so that the two differ in nothing else."""
    gradients = []
    for passes in (1, 2):
        settings = {"SOLVER.IMS_PER_BATCH": 4, "SOLVER.ACCUMULATE": passes, "SOLVER.CLIP_NORM": 0}
        run = Run(config(adaptation, settings, {"METHOD": "hsa_pretraining"}))
        trainer = run.build_trainer(run.cfg)
        positions = trainer.method.eval().student.hsa.hierarchy.positions
        trainer.optimizer.register_step_pre_hook(
            lambda *_, p=positions: gradients.append(p.grad.clone())
        )
        with EventStorage() as trainer.storage:
            trainer.run_step()
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains(adaptation, precision):
    Run(config(adaptation, {"MODEL.PRECISION": precision, "SOLVER.MAX_ITER": 12})).train()
    saved = final(adaptation["OUTPUT_DIR"])
    assert saved["optimizer"]["state"][0]["step"] > 0
    assert bool(saved["scaler"]) == (precision == "fp16")


@pytest.mark.parametrize("factor", [0.0, 0.1])
def test_a_backbone_at_rate_zero_is_spared_its_backward_pass(adaptation, factor):
    run = Run(config(adaptation, {"SOLVER.BACKBONE_LR_FACTOR": factor}))
    run.train()
    backbone, stepped = run.trainer.method.student.pretrained_backbone, run.trainer.optimizer.state
    assert stepped and any(one in stepped for one in backbone.parameters()) == bool(factor)


def test_minutes_become_steps_once(adaptation):
    timed = {
        "SOLVER.MAX_ITER": 0,
        "SOLVER.MINUTES": 0.05,
        "SOLVER.WARMUP_ITERS": -1,
        "EMA.MOMENTUM": -1,
    }
    Run(config(adaptation, timed)).train()
    saved = load_config(adaptation["OUTPUT_DIR"] / "config.yaml")
    steps = saved.SOLVER.MAX_ITER
    assert final(adaptation["OUTPUT_DIR"])["iteration"] == steps - 1
    assert round(steps / 10) == saved.SOLVER.WARMUP_ITERS
    assert pytest.approx(1 - 1 / max(steps / 10, 1)) == saved.EMA.MOMENTUM
    assert steps == Run(config(adaptation, timed), resume=True).cfg.SOLVER.MAX_ITER
