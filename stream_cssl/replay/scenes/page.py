"""The report of the scene benchmark."""

import math
from collections.abc import Mapping

from torch import Tensor

from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.report.writing import data_url, render
from stream_cssl.replay.scenes import figures
from stream_cssl.replay.spread import Record

_CONTROLS = {
    "all_common": "Every feature is common, at Eq. 6's half weight",
    "no_specific": "No task-specific term",
}


def render_page(results: Record, samples: Mapping[str, Mapping[str, Tensor]]) -> str:
    methods, config = results["methods"], results["config"]
    pictures = {scenario: figures.heat_maps(methods, scenario) for scenario in figures.SCENARIO_TITLES}
    pictures["curves"] = figures.curves(methods, config["data"]["tasks"])
    if samples:
        pictures["maps"] = figures.embedding_maps(samples, results["dataset"]["classes"])
    if results["boundaries"]:
        pictures["boundaries"] = figures.boundaries(next(iter(results["boundaries"]["by_seed"].values())))
    share, size = methods["frozen"]["accuracy"] / 100, config["train"]["projector_size"]
    scored_images = results["dataset"]["images"][config["evaluation"]["score_on"]]
    return render(
        "scenes/page.html",
        **results,
        scenarios=figures.SCENARIO_TITLES,
        pictures={name: data_url(figure) for name, figure in pictures.items()},
        common_features={name: Recipe(common_share=float(name)).common_features(size) for name in results["sweep"]},
        control_texts={
            name: _CONTROLS.get(name, name.replace("lambda_", "Every λ is ")) for name in results["controls"]
        },
        scored_images=scored_images,
        standard_error=100 * math.sqrt(share * (1 - share) / scored_images),
    )
