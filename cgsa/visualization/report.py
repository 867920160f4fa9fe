"""The one page that tells a user without labels how a run went."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from cgsa.data.images import read_image
from cgsa.evaluation.survey import Survey
from cgsa.files import write_text
from cgsa.health.verdict import Verdict
from cgsa.modeling import DetectionModel
from cgsa.visualization import charts, pictures

EXAMPLES = 6
PICTURE_WIDTH = 560


@dataclass(frozen=True, kw_only=True)
class Report:
    facts: dict[str, object]  # about the run, shown as they are
    before: Survey
    after: Survey
    verdict: Verdict
    model: DetectionModel  # the adapted one

    def write(self, folder: Path) -> Path:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("cgsa.visualization", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["data_url"] = _data_url
        scored = [folder / name / "scores.json" for name in ("inference_start", "inference")]
        results = [json.loads(path.read_bytes()) for path in scored if path.is_file()]
        page = environment.get_template("report.html").render(
            **vars(self),
            classes=self._class_rows(),
            examples=self._examples(),
            charts=charts.training_charts(charts.read_curves(folder)),
            queries=charts.query_chart({"source": self.before, "adapted": self.after}),
            results=results,
            reliability=charts.reliability_chart(results) if results else None,
        )
        # A file name need not be valid UTF-8.
        write_text(folder / "report.html", page.encode(errors="replace").decode())
        return folder / "report.html"

    def _class_rows(self) -> list[tuple[str, int, int]]:
        rows = zip(self.after.class_names, self.before.counts, self.after.counts, strict=True)
        return sorted((row for row in rows if row[1] or row[2]), key=lambda row: -row[2])

    def _examples(self) -> list[dict[str, Any]]:
        examples = []
        for index, file in enumerate(self.after.files[:EXAMPLES]):
            image = read_image(file)
            example: dict[str, Any] = {"name": Path(file).name, "slots": None}
            for key, one in [("before", self.before), ("after", self.after)]:
                drawn = pictures.draw_detections(
                    image, one.found[index], one.class_names, PICTURE_WIDTH
                )
                example[key] = pictures.jpeg(drawn)
            if pictures.has_slots(self.model) and index < EXAMPLES // 2:
                masks = pictures.slot_masks(self.model, image)
                example["slots"] = pictures.jpeg(pictures.draw_slots(image, masks, 360))
            examples.append(example)
        return examples


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
