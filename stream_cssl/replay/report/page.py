"""One HTML page that needs no other file and no script."""

import math
import warnings
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from torch import Tensor

from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.report import figures
from stream_cssl.replay.results import Record

_CONTROLS = {
    "all_common": "Every feature is common, at Eq. 6's half weight",
    "no_specific": "No task-specific term",
}


def render_page(results: Record, samples: Mapping[str, Mapping[str, Tensor]]) -> str:
    methods, config = results["methods"], results["config"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page lists the classes as text too
        pictures = {scenario: figures.heat_maps(methods, scenario) for scenario in figures.SCENARIO_TITLES}
        pictures["curves"] = figures.curves(methods, config["data"]["tasks"])
        if samples:
            pictures["maps"] = figures.embedding_maps(samples, results["dataset"]["classes"])
    share, size = methods["frozen"]["accuracy"] / 100, config["train"]["projector_size"]
    scored_images = results["dataset"]["images"][config["evaluation"]["score_on"]]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((files(__package__) / "page.html").read_text("utf-8")).render(
        **results,
        scenarios=figures.SCENARIO_TITLES,
        pictures={name: f"data:image/png;base64,{b64encode(png).decode()}" for name, png in pictures.items()},
        common_features={name: Recipe(common_share=float(name)).common_features(size) for name in results["sweep"]},
        control_texts={
            name: _CONTROLS.get(name, name.replace("lambda_", "Every λ is ")) for name in results["controls"]
        },
        scored_images=scored_images,
        standard_error=100 * math.sqrt(share * (1 - share) / scored_images),
    )
