import itertools
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import cgsa
from cgsa.cli import main
from cgsa.data.video import Video, VideoWriter
from cgsa.errors import UserError
from tests.data.trees import write, write_image
from tests.helpers import EAGER_TEACHER, ROOT, TINY, TINY_FCOS, python, succeed, words

HOSTILE = "<script>$\\x{[b]"


def run(*arguments):
    main(list(map(str, arguments)))


def write_video(path):
    with VideoWriter(path, 10) as writer:
        for shade in range(5):
            writer.write(Image.new("RGB", (96, 64), (40 * shade, 0, 0)))
    return path


def test_help_imports_nothing_heavy():
    script = "import sys, cgsa.cli; cgsa.cli.build_parser(); print('torch' in sys.modules)"
    assert succeed(python("-c", script)).strip() == "False"


def test_train_adapt_and_eval_with_a_report_that_keeps_text_as_text(scenes, tmp_path, monkeypatch):
    labels = write(
        tmp_path / "labels.json", scenes.clear.read_text().replace('"car"', json.dumps(HOSTILE))
    )
    images, data = tmp_path / "target", ["--data", labels, "--images", scenes.clear.parent]
    for number in range(4):
        write_image(images / f"<img src=x onerror={number}>.png")
    write(images / "broken.jpg", b"no")
    quick = TINY | {"SOLVER.BASE_LR": 3e-3, "SEED": 0}  # a committee needs scores off the prior
    run("train", *data, "--output", tmp_path / "source", "--steps", 30, *words(quick))
    adapt = [
        "adapt",
        "--model",
        tmp_path / "source",
        "--images",
        images,
        "--output",
        tmp_path / "out",
    ]
    adapt += [
        "--val",
        labels,
        "--val-images",
        scenes.clear.parent,
        "--steps",
        3,
        *words(EAGER_TEACHER),
    ]
    monkeypatch.setattr("cgsa.commands.adapt.SHOWN_SCORE", 0.005)
    healths = itertools.count()  # so that the last candidate wins
    monkeypatch.setattr("cgsa.health.monitor.agreement", lambda *_: np.full(3, next(healths)))
    run(*adapt)

    page = (tmp_path / "out/report.html").read_text()
    assert (
        "<script" not in page
        and "<img src=x" not in page
        and "http" not in page.split("base64")[0].split("<style>")[1]
    )
    for part in (
        "&lt;script&gt;",
        "&lt;img src=x",
        "Scores on your",
        "Slot masks",
        "looks better",
        'alt="Health"',
        "t-SNE",
        "Pseudo-labels per",
    ):
        assert part in page
    weights = (tmp_path / "out/model.safetensors").read_bytes()
    run(*adapt)  # the same command again has nothing left to do
    assert (tmp_path / "out/model.safetensors").read_bytes() == weights

    shutil.rmtree(tmp_path / "source")
    outputs = ["--json", tmp_path / "scores.json", "--reliability", tmp_path / "diagram.png"]
    run("eval", "--model", tmp_path / "out", *data, "--classes", "BUS, person", *outputs)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["model"] == "teacher" and list(scores["per_class_AP50"]) == ["person", "bus"]
    assert scores["AP50"] == pytest.approx(np.mean(list(scores["per_class_AP50"].values())))
    assert Image.open(tmp_path / "diagram.png").width > 300


def test_fcos_and_ssal_through_the_command(scenes, tmp_path):
    run(
        "train",
        "--model",
        "fcos",
        "--data",
        scenes.clear,
        "--output",
        tmp_path / "a",
        "--steps",
        2,
        *words(TINY_FCOS),
    )
    adapt = [
        "adapt",
        "--model",
        tmp_path / "a",
        "--images",
        scenes.fog_images,
        "--output",
        tmp_path / "b",
    ]
    run(*adapt, "--method", "ssal", "--source", scenes.clear, "--minutes", 0.1)
    assert cgsa.load(tmp_path / "b").role == "adapted"
    assert "Losses" in (tmp_path / "b/report.html").read_text()


def test_fine_tuning_takes_its_classes_from_the_data(source, scenes, tmp_path):
    labels = write(tmp_path / "labels.json", scenes.clear.read_text().replace("bus", "tram"))
    out = cgsa.train(labels, tmp_path / "out", images=scenes.clear.parent, model=source, steps=1)
    assert cgsa.load(out).class_names == ["car", "person", "tram"]


def test_a_path_a_pil_image_and_a_bgr_array_give_the_same(source, scenes):
    predictor, file = cgsa.load(source), scenes.fog_images / "0000.png"
    first, *others = (predictor(one) for one in (file, Image.open(file), cv2.imread(str(file))))
    assert first.image_size == (128, 192)
    assert all(torch.equal(first.pred_boxes.tensor, one.pred_boxes.tensor) for one in others)
    with pytest.raises(UserError, match="uint8 BGR"):
        predictor(np.zeros((4, 4, 3)))


def test_predict_on_folders_files_and_video(source, tmp_path):
    inputs, out = tmp_path / "in", tmp_path / "out"
    for name, size in [("a/x.jpg", (96, 64)), ("a/x.png", (1, 1)), ("b/x.jpg", (900, 9))]:
        write_image(inputs / name, size)
    write(inputs / "a/broken.png", b"no")
    command = [
        "predict",
        "--model",
        source,
        inputs / "a",
        inputs / "b/x.jpg",
        write_video(inputs / "v.mp4"),
    ]
    run(*command, "--output", out, "--slots", "--threshold", 0.05)
    for kind in ("pictures", "slots"):
        names = {str(path.relative_to(out / kind)) for path in (out / kind).rglob("*.*")}
        assert names == {"a/x.jpg", "a/x.png.jpg", "b/x.jpg", "v.mp4"}
        assert len(list(Video(str(out / kind / "v.mp4")))) == 5
    results = COCO(out / "detections.json")
    assert len(results.imgs) == 8 and min(one["score"] for one in results.anns.values()) >= 0.05
    with pytest.raises(SystemExit):
        run(*command, "--output", out)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--model", "nowhere.pth"], "there is no model at 'nowhere.pth'"),
        (["--images", "nowhere"], "'nowhere' is neither a path nor a registered data set"),
        (["--classes", "cat"], "no class cat; it has car, person, bus"),
        (["--val", "cityscapes_vall"], "try cityscapes_val"),
        (["--minutes", "0"], "must be over 0"),
        (["--size", "3"], "at least 32"),
        (["--method", "ssal"], "--source"),
        (["SOLVER.BASE_RL", "1"], "unknown setting SOLVER.BASE_RL; try SOLVER.BASE_LR"),
        (["SOLVER.BASE_LR", "fast"], "SOLVER.BASE_LR takes a value like"),
        (["SOLVER.BASE_LR"], "KEY VALUE pairs"),
        (["ADAPT.THRESHOLD.HIGH", "55"], "must be at most 1"),
        (["ADAPT.TEACHER", "emma"], "use one of: ema, periodic"),
        (["ADAPT.COMMITTEE_SCALES", "[]"], "must be numbers over 0"),
        (["HEALTH.SCALES", "[0]"], "must be numbers over 0"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(source, scenes, tmp_path, capsys, extra, message):
    with pytest.raises(SystemExit) as stop:
        run(
            "adapt",
            "--model",
            source,
            "--images",
            scenes.fog_images,
            "--output",
            tmp_path / "out",
            *extra,
        )
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and message in line
    assert not list(tmp_path.glob("out/*.pth"))


def test_a_hub_model_without_a_network(tmp_path):
    arguments = ["export", "--model", "some/model", "--output", tmp_path / "a.onnx"]
    process = python("-m", "cgsa", *arguments, HF_HUB_OFFLINE="1")
    (line,) = process.communicate()[0].splitlines()
    assert process.returncode == 2 and "some/model: check the name and the network" in line


def test_the_project_scripts_work_from_a_copy(source, scenes, tmp_path):
    project = shutil.copytree(ROOT / "projects/CGSA", tmp_path / "detectron2/projects/CGSA")
    settings = EAGER_TEACHER | {"VIS_PERIOD": 1, "ADAPT.CONTRAST.SCORE_FLOOR": 0}
    out = cgsa.adapt(
        source, scenes.fog_images, tmp_path / "out", steps=3, val=scenes.fog, settings=settings
    )
    demo = [
        "demo.py",
        "--config-file",
        out / "config.yaml",
        "--slots",
        "--confidence-threshold",
        0.1,
    ]
    succeed(
        python(
            *demo,
            "--input",
            scenes.fog_images / "*.png",
            "--output",
            tmp_path / "drawn",
            cwd=project,
        )
    )
    assert len(list((tmp_path / "drawn").iterdir())) == 7
    succeed(
        python(
            *demo,
            "--video-input",
            write_video(tmp_path / "v.mp4"),
            "--output",
            tmp_path / "w.mp4",
            cwd=project,
        )
    )
    assert len(list(Video(str(tmp_path / "w.mp4")))) == 5

    succeed(python("figures.py", out, cwd=project))
    wanted = {
        "slots_by_level",
        "slots_over_time",
        "query_tsne",
        "cosine_margin",
        "reconstruction_loss",
    }
    assert wanted <= {path.stem for path in (out / "figures").iterdir()}

    # What Detectron2's visualize_json_results.py relies on.
    tool = f"""
import json, sys
from detectron2.data import DatasetCatalog, MetadataCatalog
images = {{record["image_id"] for record in DatasetCatalog.get(sys.argv[2])}}
ids = MetadataCatalog.get(sys.argv[2]).thing_dataset_id_to_contiguous_id
results = json.load(open({str(out / "inference/coco_instances_results.json")!r}))
print({{one["image_id"] for one in results}} == images)
print(all(one["category_id"] in ids for one in results))
"""
    output = succeed(
        python(
            "run_tool.py", write(tmp_path / "tool.py", tool), "--dataset", scenes.fog, cwd=project
        )
    )
    assert output.split() == ["True", "True"]


def test_the_demo_says_that_its_scenes_are_drawn_and_writes_its_pictures(tmp_path):
    output = succeed(
        python("-m", "cgsa.demo", "--output", tmp_path, "--scenes", 20, "SOLVER.MAX_ITER", 2)
    )
    assert "drawn by a program" in output and "foggy scenes, after:" in output
    assert all(
        Image.open(tmp_path / name).width > 900 for name in ("before_after.jpg", "slots.jpg")
    )
