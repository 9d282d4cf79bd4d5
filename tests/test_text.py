import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from networks import CPU
from safetensors.torch import load_file, save_file
from stand_ins import stand_in
from support import cli, refusal

from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.text import LLAVA_MED, prompts, read_embeddings, text_models, with_article
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.prepare import language_model
from tritemp.pipeline.prepare.language_model import LanguageModel

TRIPLETS, PREDICATES = prompts(load_manifest())
SENTENCES = TRIPLETS[::3] + PREDICATES


@torch.no_grad()
def one_at_a_time(network, tokenizer, sentences):
    rows = [torch.tensor([tokenizer(sentence)["input_ids"]]) for sentence in sentences]
    return torch.stack([network(input_ids=row).last_hidden_state[0].mean(0) for row in rows])


def with_tokenizer(folder, llava_med):
    for name in "tokenizer.model", "tokenizer_config.json":
        shutil.copy(llava_med / name, folder)
    return str(folder)


def test_prompts_follow_the_papers_templates_in_readable_english():
    assert "A scene of a patient lying on an operating table" in TRIPLETS
    assert "A scene of an anesthesia machine close to a medical staff member" in TRIPLETS
    assert PREDICATES[11] == "A scene of sawing" and len(set(TRIPLETS)) == 7 * 14 * 7
    assert [with_article(noun) for noun in ("urologist", "ultrasound probe", "X-ray unit")] == [
        "a urologist",
        "an ultrasound probe",
        "an X-ray unit",
    ]


def test_llava_med_gives_the_mean_of_its_towers_last_layer(llava_med, tower):
    model = LanguageModel(str(llava_med), CPU)
    assert model.tokenizer("A scene of Sawing")["input_ids"] == [1, 330, 6337, 302, 25594, 288]
    assert (model.embed(SENTENCES) - one_at_a_time(tower, model.tokenizer, SENTENCES)).abs().max() < 1e-4


def test_a_model_of_llava_meds_width_runs_in_bf16(llava_med, tower, monkeypatch):
    monkeypatch.setattr("tritemp.pipeline.prepare.language_model.LARGE_MODEL_WIDTH", 32)
    model = LanguageModel(str(llava_med), CPU)
    vectors = model.embed(SENTENCES)
    assert (model.network.dtype, vectors.dtype) == (torch.bfloat16, torch.float32)
    assert (vectors - one_at_a_time(tower, model.tokenizer, SENTENCES)).abs().mean() < 0.02


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_community_conversions_with_a_nested_tower_load(tmp_path, llava_med, tower, prefix):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llava", "text_config": tower.config.to_dict()}))
    save_file({prefix + name: tensor for name, tensor in tower.state_dict().items()}, tmp_path / "model.safetensors")
    model = LanguageModel(with_tokenizer(tmp_path, llava_med), CPU)
    assert (model.embed(PREDICATES) - one_at_a_time(tower, model.tokenizer, PREDICATES)).abs().max() < 1e-4


def test_clip_gives_its_text_encoders_features(tmp_path, llava_med):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=sizes, vision_config=sizes)).eval()
    clip.save_pretrained(tmp_path)
    model = LanguageModel(with_tokenizer(tmp_path, llava_med), CPU)
    assert (model.embed(SENTENCES) - one_at_a_time(clip.text_model, model.tokenizer, SENTENCES)).abs().max() < 1e-4


def test_missing_tensors_are_refused_and_not_drawn_at_random(tmp_path, llava_med):
    folder = shutil.copytree(llava_med, tmp_path / "model")
    for shard in folder.glob("*.safetensors"):
        save_file({k: v.clone() for k, v in load_file(shard).items() if k != "model.norm.weight"}, shard)
    with pytest.raises(InputError, match=r"lacks the tensors norm\.weight"):
        LanguageModel(str(folder), CPU)


def test_a_missing_tokenizer_is_refused(tmp_path, llava_med):
    folder = shutil.copytree(llava_med, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer.model"))
    with pytest.raises(InputError, match="tokenizer"):
        LanguageModel(str(folder), CPU)


def test_an_unreachable_default_model_is_an_error_and_nothing_takes_its_place(own_cache, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route to the hub")

    monkeypatch.setattr(transformers.PreTrainedConfig, "get_config_dict", unreachable)
    before = text_models(Cache(own_cache))
    assert LLAVA_MED in refusal("embed-text", "--cache", own_cache)
    assert text_models(Cache(own_cache)) == before


def test_models_are_embedded_once_and_kept_side_by_side(own_cache, llava_med, tower, tmp_path):
    assert "already" in cli("embed-text", "--cache", own_cache, "--model", llava_med)
    other = shutil.copytree(llava_med, tmp_path / "other")
    cli("embed-text", "--cache", own_cache, "--model", other)
    cache = Cache(own_cache)
    assert sorted(text_models(cache)) == sorted(map(str, (llava_med, other)))
    assert read_embeddings(cache, "latest").model == str(other)
    sentence = "A scene of a medical staff member sawing a patient"
    expected = one_at_a_time(tower, LanguageModel(str(llava_med), CPU).tokenizer, [sentence])[0]
    assert np.allclose(read_embeddings(cache, str(llava_med)).triplets[6, 11, 0], expected, atol=1e-4)


def test_a_card_too_small_for_the_weights_gets_them_one_at_a_time(llava_med, monkeypatch, capsys):
    expected = language_model.embed_sentences(str(llava_med), SENTENCES)
    monkeypatch.setattr(Hardware, "is_gpu", True)
    stand_in(monkeypatch, "get_device_name", lambda *_: "stand-in")
    stand_in(monkeypatch, "mem_get_info", lambda *_: (language_model.WORKING_BYTES, 0))
    model = LanguageModel(str(llava_med), CPU)
    model.move_to_device()
    assert torch.equal(model.embed(SENTENCES), expected) and "weights in main memory" in capsys.readouterr().err
    assert all(weight.is_meta for weight in model.network.parameters())


def test_the_cpu_takes_over_if_the_card_runs_out_of_memory_all_the_same(llava_med, monkeypatch):
    expected = language_model.embed_sentences(str(llava_med), SENTENCES)
    moves = mock.Mock(side_effect=[torch.OutOfMemoryError("CUDA out of memory."), None])
    monkeypatch.setattr(LanguageModel, "move_to_device", moves)
    assert torch.equal(language_model.embed_sentences(str(llava_med), SENTENCES), expected) and moves.call_count == 2
