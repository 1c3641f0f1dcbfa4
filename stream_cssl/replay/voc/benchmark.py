"""`replay-benchmark voc` from start to end."""

import json
from collections import defaultdict
from dataclasses import replace
from statistics import median_low

import torch

from stream_cssl.errors import UserError
from stream_cssl.evaluation.similarity import FEWEST_IMAGES
from stream_cssl.learning.devices import choose_device
from stream_cssl.registry.segmenters import segmenter_files
from stream_cssl.registry.tensors import tensors_to_bytes
from stream_cssl.replay.environment import describe_environment
from stream_cssl.replay.images import survey
from stream_cssl.replay.progress import Reporter
from stream_cssl.replay.request import Request
from stream_cssl.replay.spread import Record
from stream_cssl.replay.voc.catalogue import catalogue_of
from stream_cssl.replay.voc.curriculum import Curriculum
from stream_cssl.replay.voc.datasets import find_masked_set
from stream_cssl.replay.voc.decoding import DecodedTiles
from stream_cssl.replay.voc.describing import describe_setup
from stream_cssl.replay.voc.estimate import Schedule
from stream_cssl.replay.voc.experiment import Experiment
from stream_cssl.replay.voc.gallery import collect_gallery
from stream_cssl.replay.voc.page import render_page
from stream_cssl.replay.voc.plan import Cell, Stage, plan_cells
from stream_cssl.replay.voc.results import summarise
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.replay.voc.sheets import metrics_csv, summary_csv
from stream_cssl.replay.voc.stages import StageRunner
from stream_cssl.replay.voc.starting import StartingPoint
from stream_cssl.replay.workspace import Workspace
from stream_cssl.state.durable import checksum

_CROP_HEADROOM = 1.25  # the cached side over the input size, since a training view is part of its image
_MASKS_WORTH_A_WORD = 2000


class Benchmark:
    def __init__(self, request: Request[VocSettings]) -> None:
        self._request, self._workspace, self._reporter = request, Workspace(request.out), Reporter()
        self._settings = settings = request.settings
        self._device = choose_device(settings.device)
        self._data = data = find_masked_set(request.data)
        files = [pair.image for pairs in data.parts.values() for pair in pairs]
        if len(files) > _MASKS_WORTH_A_WORD:
            self._reporter.say(f"Reading {len(files):,} masks.")
        self._catalogue = catalogue = catalogue_of(data, settings.data)
        if not (catalogue.parts["train"] and catalogue.parts[settings.evaluation.score_on]):
            raise UserError(
                f"{data.root} has too few labelled images for a train and a {settings.evaluation.score_on} part; "
                "add images, lower `data.tile_size`, or raise `data.validation_share`"
            )
        self._curriculum = Curriculum(catalogue, settings, void_is_background=data.is_voc)
        self._cells, self._left_out = self._plan()
        corner = slice(0, settings.data.tile_size)
        self._format = survey(files, settings.encoder.input_size, settings.data.bands, (), (corner, corner))
        self._start = StartingPoint(settings.encoder, catalogue, self._format, photos=data.is_voc)

    def run(self) -> Record:
        try:
            return self._run()
        except torch.OutOfMemoryError:
            raise UserError("the GPU ran out of memory; pass a lower batch_size or input_size with --set") from None

    def _plan(self) -> tuple[list[Cell], list[str]]:
        """The cells that the data can fill, and a notice of the others."""
        request, curriculum = self._request, self._curriculum
        cells = plan_cells(self._settings, request.methods, request.studies, request.seeds, len(curriculum.steps) - 1)
        possible, reasons = [], dict[str, None]()
        for cell in cells:
            if empty := curriculum.empty_step(cell.stage):
                names = ", ".join(self._catalogue.legend.names[label] for label in curriculum.steps[empty.step][:8])
                if cell.study == "methods":
                    raise UserError(
                        f"the {cell.stage.setting} setting leaves step {empty.step} ({names}) no training image; "
                        "add images, or choose another `data.setting` or `data.split`"
                    )
                what = "Classification" if cell.study == "classification" else f"The {cell.stage.setting} setting"
                reasons[f"{what} is left out, since step {empty.step} has no image that it could use."] = None
            elif cell.study == "layers" and len(curriculum.scored(cell.stage)) < FEWEST_IMAGES:
                reasons[f"The layers are left out, since CKA needs {FEWEST_IMAGES} scored images."] = None
            else:
                possible.append(cell)
        return possible, list(reasons)

    def _run(self) -> Record:
        settings, workspace, reporter, start = self._settings, self._workspace, self._reporter, self._start
        torch.backends.cudnn.benchmark = True
        setup = describe_setup(self._request, self._data, self._catalogue, self._curriculum, self._format, start.name)
        setup |= describe_environment(self._device) | {"notices": setup["notices"] + self._left_out}
        with workspace.locked():
            workspace.claim("settings", settings.of_the_experiment())
            if start.weights:
                content = tensors_to_bytes(start.weights.state_dict())
                workspace.claim("weights", {"starting weights' checksum": checksum(content)})
            schedule, caches = Schedule(settings, self._curriculum, start, self._device), self._caches()
            seconds, work = self._work_left(schedule)
            seconds += sum(cache.seconds_left for cache in caches.values())
            with reporter.following(seconds, self._device.type, work, setup["notices"]):
                experiment = self._load(caches)
                scores, layers = self._run_cells(StageRunner(experiment, workspace, schedule, reporter))
            results = setup | summarise(self._cells, scores, layers, self._curriculum.steps[0].stop)
            workspace.write("results.json", json.dumps(results, indent=2).encode() + b"\n")
            workspace.write("summary.csv", summary_csv(results).encode())
            workspace.write("metrics.csv", metrics_csv(results).encode())
            gallery = collect_gallery(self._cells, layers, experiment, workspace, self._format.bands)
            workspace.write("report.html", render_page(results, gallery).encode(errors="replace"))
        return results

    def _caches(self) -> dict[str, DecodedTiles]:
        settings, parts, size = self._settings, self._catalogue.parts, self._settings.encoder.input_size
        longest = median_low(max(tile.height, tile.width) for tile in parts["train"])
        watched = ["validation"] if settings.train.schedule == "plateau" and parts["validation"] else []
        sides = {"train": min(round(_CROP_HEADROOM * size), longest)}
        sides |= dict.fromkeys([*watched, settings.evaluation.score_on], size)
        return {
            part: DecodedTiles(
                self._request.cache, parts[part], self._catalogue.legend, self._format, side, part != "train"
            )
            for part, side in sides.items()
        }

    def _work_left(self, schedule: Schedule) -> tuple[float, str]:
        stages = {stage for cell in self._cells for stage in cell.stage.chain}
        left = [stage for stage in stages if not self._workspace.read_record(f"{stage.key}/scores")]
        compared = {cell.stage for cell in self._cells if cell.study == "layers"}
        seconds = sum(
            schedule.layers_seconds(s) for s in compared if not self._workspace.read_record(f"{s.key}/layers")
        )
        return seconds + sum(map(schedule.seconds, left)), f"{len(left)} of {len(stages)} models"

    def _load(self, caches: dict[str, DecodedTiles]) -> Experiment:
        loaded = {
            part: cache.load(self._device, lambda seconds: self._reporter.advance(seconds, "decoding images"))
            for part, cache in caches.items()
        }
        parts = self._catalogue.parts
        shown = [[sorted(tile.classes) for tile in tiles] for tiles in parts.values()]
        content = repr(([digest for _, digest in loaded.values()], shown)).encode()
        self._workspace.claim("images", {"images' checksum": checksum(content)})
        for part, tiles in parts.items():
            self._workspace.write_file_list(part, {tile.pair.image for tile in tiles}, self._data.root)
        pictures = {part: pictures for part, (pictures, _) in loaded.items()}
        experiment = Experiment(self._settings, self._catalogue, self._curriculum, self._start, pictures, self._device)
        self._start.measure(experiment.first_images)
        return experiment

    def _run_cells(self, runner: StageRunner) -> tuple[dict[Stage, Record], dict[Stage, Record]]:
        """All that needs one model is done together, and then its weights can go."""
        uses = defaultdict(list)
        for cell in self._cells:
            uses[replace(cell.stage, retrained=False)].append(cell)
        layers = {}
        for final, cells in uses.items():
            for cell in cells:
                for stage in cell.stage.chain:
                    runner.scores(stage)
                if cell.study == "layers":
                    layers[final] = runner.layers(final)
                if cell.study == "methods":
                    for file, content in segmenter_files(runner.model(final)).items():
                        self._workspace.write(f"models/{cell.path[1]}-seed{final.seed}/{file}", content)
            kept = {final.chain[0], *(cell.stage for cell in cells if cell.study == "methods")}
            for stage in {stage for cell in cells for stage in cell.stage.chain} - kept:
                runner.discard(stage)
        stages = dict.fromkeys(stage for cell in self._cells for stage in cell.stage.chain)
        return {stage: runner.scores(stage) for stage in stages}, layers
