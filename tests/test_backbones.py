"""Backbones of transformers and timm, and of one's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import TINY, cli, load_config, refusal, sets
from torch import nn

import tritemp
from tritemp.model.backbone import Backbone
from tritemp.model.network import seeded_backbone
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.runner import Runner
from tritemp.pipeline.runs.hub import find_architecture
from tritemp.pipeline.runs.network import network_parts
from tritemp.pipeline.runs.pretrained import load_pretrained
from tritemp.pipeline.runs.saved import open_model

TOKENS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 64,
}
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TRANSFORMERS = {
    "vit": (lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TOKENS)), 16),
    "dinov2": (lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TOKENS | {"image_size": 56})), 14),
    "clip": (lambda: transformers.CLIPModel(transformers.CLIPConfig(text_config=TOKENS, vision_config=TOKENS)), 32),
    "resnet": (
        lambda: transformers.ResNetForImageClassification(
            transformers.ResNetConfig(hidden_sizes=[16] * 4, depths=[1] * 4)
        ),
        32,
    ),
}
TIMM = {"test_resnet": 32, "test_vit": 16}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def save(model, folder="model"):
    model.eval().save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(HALF))
    return model


def loaded(folder="model"):
    settings = load_config(TINY, [f"model.backbone.weights={folder}"]).model
    backbone = seeded_backbone(settings, network_parts({}, find_architecture(settings.backbone)))
    load_pretrained(settings, backbone)
    return backbone.train()


def channels_last(features, cells):
    return features.permute(0, 2, 3, 1) if features.ndim == 4 else features[:, 1:].unflatten(1, cells)


@pytest.mark.parametrize("name", TRANSFORMERS)
@torch.no_grad()
def test_a_model_of_transformers_gives_its_own_features_as_a_map(name):
    make, stride = TRANSFORMERS[name]
    model, backbone = save(make()), loaded()
    pictures = torch.randint(256, (2, 3 * stride, 5 * stride, 3), dtype=torch.uint8)
    options = {"interpolate_pos_encoding": True} if name in ("vit", "clip") else {}
    tower = getattr(model, "vision_model", model.base_model)
    expected = tower(pixel_values=pictures.permute(0, 3, 1, 2) / 127.5 - 1, **options).last_hidden_state
    assert (backbone.stride, backbone.width) == (stride, 16)
    torch.testing.assert_close(backbone(pictures), channels_last(expected, (3, 5)), atol=1e-4, rtol=1e-4)
    assert backbone(torch.zeros(1, 96, 128, 3, dtype=torch.uint8)).shape[1:3] == (
        round(96 / stride),
        round(128 / stride),
    )


@pytest.mark.parametrize("name", TIMM)
@torch.no_grad()
def test_a_model_of_timm_gives_its_own_features_as_a_map(name):
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    backbone, trained = loaded(), model.pretrained_cfg
    pictures = torch.randint(256, (1, *trained["input_size"][1:], 3), dtype=torch.uint8)
    pixels = (pictures / 255 - torch.tensor(trained["mean"])) / torch.tensor(trained["std"])
    expected = channels_last(model.forward_features(pixels.permute(0, 3, 1, 2)), (pictures.shape[1] // TIMM[name], -1))
    torch.testing.assert_close(backbone(pictures), expected, atol=1e-4, rtol=1e-4)
    assert backbone.stride == TIMM[name] and backbone.architecture.fixed_px is None


def test_what_is_no_sound_backbone_is_refused(llava_med):
    save(transformers.ViTMAEModel(transformers.ViTMAEConfig(**TOKENS)), "masked")
    for folder in "masked", llava_med:
        with pytest.raises(InputError, match="cannot serve as an image backbone"):
            loaded(folder)
    save(TRANSFORMERS["vit"][0]())
    tensors = load_file("model/model.safetensors")
    save_file({name: tensor for name, tensor in tensors.items() if "cls_token" not in name}, "model/model.safetensors")
    with pytest.raises(InputError, match=r"lacks embeddings\.cls_token"):
        loaded()


def test_a_librarys_backbone_learns_at_the_backbone_rate_and_needs_its_files_only_at_the_start(own_cache, data):
    before = save(TRANSFORMERS["resnet"][0]()).resnet.state_dict()
    recipe = "model.backbone.weights=model", "train.warmup_steps=0", "train.weight_decay=0"
    cli("train", "--run", "run", "--max-steps", 1, *sets(*recipe, "model.backbone.frozen=false"))
    after = load_file("run/last.safetensors")
    moved = {name: (after[f"backbone.network.{name}"] - tensor).abs().max() for name, tensor in before.items()}
    assert max(moved.values()) == pytest.approx(0.01 * 5e-3, rel=0.01), "Adam's first step is as long as its rate"
    shutil.rmtree("model")
    cli("train", "--run", "run", "--max-steps", 2)
    cli("export", "--run", "run", "--out", "exported")
    assert "20 scene graphs" in cli("predict", "--run", "exported", "--cache", own_cache)
    cli("train", "--run", "child", "--init-from", "exported/best.safetensors", "--max-steps", 1)
    save(TRANSFORMERS["vit"][0](), "other")
    assert "cannot be other" in refusal(
        "train", "--run", "mixed", "--init-from", "run", *sets("model.backbone.weights=other")
    )


def test_frozen_features_are_those_that_the_pictures_give(own_cache, cache):
    save(TRANSFORMERS["dinov2"][0]())
    options = sets("model.backbone.weights=model")
    assert "encoded 120 frames" in cli("cache-features", *options)
    cli("train", "--run", "run", "--max-steps", 2, *options)
    model = open_model(Path("run"))
    scan = ScanId(4, 9)
    stored, fresh = (Runner(model).predict_scans(Cache(path), [scan])[scan] for path in (own_cache, cache))
    assert np.array_equal(stored.scores, fresh.scores)


class Pooling(Backbone):
    def __init__(self, settings):
        super().__init__(stride=16, width=3)

    def encode(self, pixels):
        return nn.functional.avg_pool2d(pixels, 16)

    def parameter_groups(self):
        return tritemp.ParameterGroups()


class MaxPooling(Pooling):
    def encode(self, pixels):
        return nn.functional.max_pool2d(pixels, 16)


class WrongStride(Pooling):
    def encode(self, pixels):
        return nn.functional.avg_pool2d(pixels, 8)


class Unlisted(Pooling):
    def __init__(self, settings):
        super().__init__(settings)
        self.gain = nn.Parameter(torch.ones(1))


class Ungrouped(Backbone):
    def __init__(self, settings):
        super().__init__(stride=16, width=3)

    encode = Pooling.encode


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (WrongStride, "states stride 16"),
        (Unlisted, "see gain"),
        (Ungrouped, "parameter_groups"),
        (nn.Identity, "subclass"),
    ],
)
def test_a_backbone_of_ones_own_must_state_the_truth(cache, backbone, cause):
    with pytest.raises(InputError, match=cause):
        tritemp.train(cache, "run", parts=tritemp.Parts(backbone=backbone))


def test_backbones_with_the_same_weights_and_other_code_do_not_share_features(own_cache):
    encoded = [tritemp.cache_features(parts=tritemp.Parts(backbone=own)) for own in (Pooling, MaxPooling, Pooling)]
    assert encoded == [120, 120, 0]


def test_a_study_finds_a_backbone_beside_itself_and_notices_other_weights_there(own_cache):
    save(TRANSFORMERS["vit"][0](), "studies/model")
    Path("studies/a.toml").write_text('own.model.backbone.weights = "model"')
    command = "ablate", "studies/a.toml", *sets("train.epochs=1", "train.batch=20")
    cli(*command, "--seeds", 1)
    save(TRANSFORMERS["vit"][0](), "studies/model")
    assert "started from other weights" in refusal(*command, "--seeds", 2)
