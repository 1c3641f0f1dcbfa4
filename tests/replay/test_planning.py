from dataclasses import replace
from pathlib import Path

import pytest
import torch

from stream_cssl import UserError
from stream_cssl.config.schema import MemorySettings
from stream_cssl.learning.batches import BatchPlan
from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.images import ImageFormat
from stream_cssl.replay.request import Request
from stream_cssl.replay.scenes.datasets import KNOWN_SETS
from stream_cssl.replay.scenes.describing import describe_setup
from stream_cssl.replay.scenes.plan import SCENE_METHODS, STUDIES, choose_work, plan_chains
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.scenes.splits import split_images
from stream_cssl.replay.scenes.stream import TaskStream
from tests.replay.test_data import listed


def test_the_paper_preset_has_every_published_setting():
    settings = resolve_settings("paper", "paper")
    train, plan = settings.train, BatchPlan.of(settings.train, 5040, 504)
    assert (settings.encoder.architecture, settings.input_size, settings.evaluation.neighbours) == ("resnet50", 224, 10)
    assert (train.projector_size, train.common_features(2048), train.off_diagonal) == (2048, 1433, 0.1)
    assert (train.learning_rate, train.head_learning_rate, train.views) == (1e-4, 1e-4, "barlow")
    assert (plan.fresh, plan.replayed, plan.steps, round(train.warmup * plan.steps)) == (128, 0, 300 * 39, 10 * 39)


def test_the_default_recipe_is_the_daemons():
    assert replace(resolve_settings("cpu", "default").train, steps=None, batch_size=128) == Recipe()


def test_overrides_as_people_type_them():
    typed = ["Epochs = 3", "train.learning-rate=3e-4", "views=Barlow", "split=0.6/0.2/0.2", "max_images=None"]
    settings = resolve_settings("cpu", "default", [*typed, "weights=ResNet50.a1_in1k", "bands=[B04, B08]"])
    train, data = settings.train, settings.data
    assert (train.epochs, train.steps, train.learning_rate, train.views) == (3, None, 3e-4, "barlow")
    assert (data.split, data.max_images, data.bands) == ((60, 20, 20), None, ("b04", "b08"))
    assert settings.encoder.architecture == "resnet50"


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("epochs", "a key and a value"),
        ("epoch=3", "did you mean `epochs`"),
        ("train.epoch=3", "did you mean `epochs`"),
        ("train.tasks=3", "`data.tasks`"),
        ("lr=3", "no such setting.*learning_rate"),
        ("train=3", "name one setting"),
        ("steps=0", "greater than or equal to 1"),
        ("split=80,20", "three shares"),
        ("split=[80", "a list like"),
        ("method=cassle", "--methods"),
    ],
)
def test_a_wrong_override_is_explained(override, advice):
    with pytest.raises(UserError, match=advice):
        resolve_settings("cpu", "default", [override])


def test_choosing_methods_and_studies():
    assert choose_work(None, None) == (SCENE_METHODS, STUDIES)
    assert choose_work("Decoupled, CaSSLe,", None) == (("frozen", "cassle", "decoupled"), ())
    assert choose_work("none", "controls") == (("frozen", "decoupled"), ("controls",))
    with pytest.raises(UserError, match="no 'ewc'; choose from frozen"):
        choose_work("ewc", None)


def test_the_same_work_is_one_stage():
    chains = {c.name: c.stages for c in plan_chains(resolve_settings("paper", "paper"), SCENE_METHODS, STUDIES, 1)}
    assert [name for name in chains if chains[name][0] != chains["finetune"][0]] == ["frozen", "lambda_0.005"]
    assert chains["0.7"] == chains["decoupled"][:2]
    stages = {stage for chain in chains.values() for stage in chain}
    assert len({stage.key for stage in stages}) == len(stages) == 1 + 1 + 5 * 4 + 4 + 5 + 2 * 4


@pytest.mark.parametrize(("joint", "steps"), [("afresh", [2, 4, 6, 8, 10]), ("continued", [2] * 5)])
def test_a_joint_model_has_had_as_many_steps_as_a_continual_one(joint, steps):
    (chain,) = plan_chains(resolve_settings("smoke", "default", [f"joint={joint}"]), ["joint"], [], 1)
    assert [stage.recipe.steps for stage in chain.stages] == steps
    assert (chain.stages[3].parent == chain.stages[2]) == (joint == "continued")


def test_a_stage_sees_its_own_task_and_a_tenth_of_the_past():
    stream = TaskStream(torch.arange(500).chunk(5), MemorySettings(), seed=0)
    decoupled, joint = plan_chains(resolve_settings("cpu", "default"), ["decoupled", "joint"], [], 1)
    rows, memory = stream.rows(decoupled.stages[2])
    assert (rows.tolist(), (memory // 100).bincount().tolist()) == (list(range(200, 300)), [10, 10])
    assert [rows.tolist() for rows in stream.rows(joint.stages[2])] == [list(range(300)), []]


@pytest.mark.parametrize(
    ("missing", "overrides", "notice"),
    [(0, ["seed=7", "device=cpu"], None), (1, [], "data is incomplete"), (0, ["epochs=299"], "train.epochs")],
)
def test_published_figures_appear_only_for_the_papers_setup(missing, overrides, notice):
    known, settings = KNOWN_SETS["resisc45"], resolve_settings("paper", "paper", overrides)
    folders = listed({**known.images, "ship": 700 - missing}, known)
    request = Request("resisc45", Path(), Path(), Path(), "paper", "paper", settings, SCENE_METHODS, (), 3)
    image_format = ImageFormat(("red", "green", "blue"), True, 256, 0)
    setup = describe_setup(request, folders, split_images(folders, settings.data), image_format)
    assert bool(setup["published"]) == (setup["notices"] == []) == (notice is None)
    assert notice is None or notice in setup["notices"][-1]


@pytest.mark.parametrize(("typed", "numbers"), [("64", (64,)), ("64, 96", (64, 96)), ("[64,96]", (64, 96))])
def test_a_list_of_numbers_needs_no_brackets(typed, numbers):
    settings = resolve_settings("cpu", "default", [f"{key}={typed}" for key in ("frozen_sizes", "mean", "std")])
    assert settings.evaluation.frozen_sizes == settings.encoder.mean == settings.encoder.std == numbers
