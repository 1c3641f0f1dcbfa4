"""`replay-benchmark` from start to end."""

import json
from collections.abc import Callable
from functools import partial

import torch

from stream_cssl.errors import UserError
from stream_cssl.learning.devices import choose_device
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Training
from stream_cssl.registry.files import Provenance, version_files
from stream_cssl.registry.starting_weights import starting_backbone
from stream_cssl.registry.tensors import tensors_to_bytes
from stream_cssl.replay.cache import DecodedFiles
from stream_cssl.replay.environment import describe_environment
from stream_cssl.replay.images import decode, survey
from stream_cssl.replay.progress import Reporter
from stream_cssl.replay.request import Request
from stream_cssl.replay.scenes.best_size import expected_images, frozen_at_best_size
from stream_cssl.replay.scenes.boundaries import find_boundaries, summarise_boundaries
from stream_cssl.replay.scenes.datasets import find_class_folders
from stream_cssl.replay.scenes.describing import describe_setup
from stream_cssl.replay.scenes.estimate import Pace, Schedule
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.page import render_page
from stream_cssl.replay.scenes.plan import Chain, plan_chains
from stream_cssl.replay.scenes.results import summarise, summarise_best_size
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.sheets import metrics_csv, summary_csv
from stream_cssl.replay.scenes.shifting_feed import images_in_feed
from stream_cssl.replay.scenes.splits import split_images
from stream_cssl.replay.scenes.stages import StageRunner
from stream_cssl.replay.spread import Record
from stream_cssl.replay.workspace import Workspace
from stream_cssl.state.durable import checksum


class Benchmark:
    def __init__(self, request: Request[BenchmarkSettings]) -> None:
        settings = request.settings
        self._request, self._workspace, self._reporter = request, Workspace(request.out), Reporter()
        self._device = choose_device(settings.device)
        self._folders = folders = find_class_folders(request.dataset, request.data)
        self._split = split_images(folders, settings.data)
        side = settings.data.image_size or settings.input_size
        usual_bands = folders.known.bands if folders.known else ()
        self._format = survey(self._split.files, side, settings.data.bands, usual_bands)
        if not settings.encoder.statistics_fit(len(self._format.bands)):
            raise UserError(f"give both `encoder.mean` and `encoder.std`, each with {len(self._format.bands)} values")
        files, wanted = self._split.files, self._format
        shape = (len(files), len(wanted.bands), wanted.side, wanted.side)
        self._cache = DecodedFiles(request.cache, files, lambda at: decode(files[at], wanted), shape, wanted.eight_bit)
        self._chains = plan_chains(settings, request.methods, request.studies, request.seeds)

    def run(self) -> Record:
        try:
            return self._run()
        except torch.OutOfMemoryError:
            raise UserError("the GPU ran out of memory; pass --set recompute=true, or a lower batch_size") from None

    def _run(self) -> Record:
        request, workspace, reporter = self._request, self._workspace, self._reporter
        torch.backends.cudnn.benchmark = True
        setup = describe_setup(request, self._folders, self._split, self._format)
        setup |= describe_environment(self._device)
        with workspace.locked():
            workspace.claim("settings", request.settings.of_the_experiment())
            schedule = self._schedule()
            seconds, work = self._work_left(schedule)
            with reporter.following(seconds, self._device.type, work, setup["notices"]):
                pixels, digest = self._cache.load(
                    lambda images: reporter.advance(images * self._format.seconds_to_decode, "decoding images")
                )
                self._write_split(digest)
                experiment = Experiment(request.settings, self._split, self._format, pixels, self._device)
                runner = StageRunner(experiment, workspace, schedule, reporter)
                # Training comes first in each seed, so that a batch that does not fit shows at once.
                order = sorted(self._chains, key=lambda chain: (chain.seed, chain.name == "frozen"))
                records = {chain: self._run_chain(chain, runner) for chain in order}
                best = {seed: self._best_size(experiment, seed, schedule) for seed in self._best_size_seeds()}
                found = {seed: self._boundaries(experiment, seed, schedule) for seed in self._boundary_seeds()}
            results = setup | summarise({chain: records[chain] for chain in self._chains}, request.settings)
            results["frozen_best"] = summarise_best_size(best)
            results["boundaries"] = summarise_boundaries(found) if found else None
            self._write_report(results)
        return results

    def _schedule(self) -> Schedule:
        settings, bands = self._request.settings, self._format.bands
        backbone = starting_backbone(settings.encoder, bands, settings.input_size, settings.train.seed)
        if settings.encoder.weights:
            content = tensors_to_bytes(backbone.state_dict())
            self._workspace.claim("weights", {"starting weights' checksum": checksum(content)})
        encoder = Encoder(backbone, [0.5] * len(bands), [0.25] * len(bands), settings.input_size)
        return Schedule(settings, self._split, Pace.measure(encoder, self._format.side, settings, self._device))

    def _work_left(self, schedule: Schedule) -> tuple[float, str]:
        stages = {stage for chain in self._chains for stage in chain.stages}
        left = [stage for stage in stages if not self._workspace.read_record(f"{stage.key}/scores")]
        decoding = 0 if self._cache.exists else len(self._split.files) * self._format.seconds_to_decode
        settings, read = self._request.settings, self._workspace.read_record
        images = sum(
            [expected_images(settings, self._split) for s in self._best_size_seeds() if not read(f"seed{s}-sizes/best")]
            + [images_in_feed(settings) for s in self._boundary_seeds() if not read(f"seed{s}-feed/boundaries")]
        )
        seconds = decoding + images * schedule.pace.embedding + sum(map(schedule.seconds, left))
        return seconds, f"{len(left)} of {len(stages)} models"

    def _best_size_seeds(self) -> list[int]:
        """The seed changes random weights, and statistics that are measured on task 1."""
        seeds = sorted({chain.seed for chain in self._chains})
        return seeds[:1] if self._request.settings.encoder.weights and self._format.eight_bit else seeds

    def _boundary_seeds(self) -> list[int]:
        return sorted({chain.seed for chain in self._chains}) if "boundaries" in self._request.studies else []

    def _best_size(self, experiment: Experiment, seed: int, schedule: Schedule) -> Record:
        work = partial(frozen_at_best_size, experiment, seed)
        return self._once(f"seed{seed}-sizes/best", f"seed {seed}, frozen at other sizes", work, schedule)

    def _boundaries(self, experiment: Experiment, seed: int, schedule: Schedule) -> Record:
        work = partial(find_boundaries, experiment, seed)
        return self._once(f"seed{seed}-feed/boundaries", f"seed {seed}, looking for shifts", work, schedule)

    def _once(
        self, name: str, label: str, work: Callable[[Callable[[float], None]], Record], schedule: Schedule
    ) -> Record:
        """`work` reports the images that it embeds."""
        if not (record := self._workspace.read_record(name)):
            record = work(lambda images: self._reporter.advance(images * schedule.pace.embedding, label))
            self._workspace.write_record(name, record)
        return record

    def _write_split(self, pixels_checksum: str) -> None:
        files, labels = self._split.files, self._split.labels
        content = checksum(repr((pixels_checksum, labels.tolist())).encode())
        self._workspace.claim("images", {"images' checksum": content})
        for part, rows in self._split.rows.items():
            self._workspace.write_file_list(part, (files[row] for row in rows.tolist()), self._folders.root)

    def _run_chain(self, chain: Chain, runner: StageRunner) -> list[Record]:
        label = f"seed {chain.seed}, {'' if chain.group == 'methods' else f'{chain.group} '}{chain.name}"
        part = "validation" if chain.group == "sweep" else self._request.settings.evaluation.score_on
        records = [runner.finish(s, f"{label}, task {s.task}" if s.task else label, part) for s in chain.stages]
        if chain.group != "sweep":
            last, name = records[-1], f"{chain.name}-seed{chain.seed}"
            task, training = chain.stages[-1].task or None, last.get("training") and Training(**last["training"])
            provenance = Provenance(task=task, losses=last.get("losses"), training=training)
            model, lineage = runner.model(chain.stages[-1], label), runner.start(chain.seed)[1]
            for file, content in version_files(name, model, lineage, provenance)[1].items():
                self._workspace.write(f"encoders/{name}/{file}", content)
        return records

    def _write_report(self, results: Record) -> None:
        workspace, first_seed = self._workspace, self._chains[0].seed
        workspace.write("results.json", json.dumps(results, indent=2).encode() + b"\n")
        workspace.write("summary.csv", summary_csv(results).encode())
        workspace.write("metrics.csv", metrics_csv(results).encode())
        samples = {
            chain.name: sample
            for chain in self._chains
            if (chain.group, chain.seed) == ("methods", first_seed)
            and (sample := workspace.read_tensors(f"{chain.stages[-1].key}/sample"))
        }
        workspace.write("report.html", render_page(results, samples).encode(errors="replace"))
