import json
import os
import shutil
from importlib.resources import files

import pytest
import torch
from hypothesis import settings
from safetensors.torch import save_file
from support import TINY, cli, sets
from transformers import MistralConfig, MistralModel

# The tests compare runs bit for bit, which a GPU's sums do not allow. `benchmarks/gpu.py` checks its gradients.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

LLAVA_MED_CONFIG = {
    "model_type": "llava_mistral",
    "architectures": ["LlavaMistralForCausalLM"],
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 32000,
    "rope_theta": 1e6,
    "sliding_window": None,
    "rms_norm_eps": 1e-5,
    "initializer_range": 0.3,
    "torch_dtype": "bfloat16",
    "mm_hidden_size": 1024,
    "mm_projector_type": "mlp2x_gelu",
    "mm_vision_tower": "openai/clip-vit-large-patch14-336",
}


@pytest.fixture(scope="session")
def tower():
    torch.manual_seed(0)
    keys = {k: v for k, v in LLAVA_MED_CONFIG.items() if k not in ("model_type", "architectures", "torch_dtype")}
    model = MistralModel(MistralConfig(**keys)).eval()
    model.load_state_dict({name: tensor.bfloat16() for name, tensor in model.state_dict().items()})
    return model


@pytest.fixture(scope="session")
def llava_med(tmp_path_factory, tower):
    """A tiny random checkpoint with LLaVA-Med's config keys, tensor names, shards and tokenizer."""
    folder = tmp_path_factory.mktemp("models") / "llava-med-v1.5-mistral-7b"
    folder.mkdir()
    unused = [
        "lm_head.weight",
        "model.mm_projector.0.weight",
        "model.vision_tower.vision_tower.vision_model.embeddings.class_embedding",
    ]
    tensors = {f"model.{name}": tensor.bfloat16() for name, tensor in tower.state_dict().items()}
    tensors |= {name: torch.zeros(2, 2) for name in unused}
    shards = {name: f"model-0000{number % 4 + 1}-of-00004.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in shards if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    (folder / "config.json").write_text(json.dumps(LLAVA_MED_CONFIG))
    tokenizer = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "pad_token": "<unk>", "legacy": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(files("mistral_common") / "data" / "tokenizer.model.v1", folder / "tokenizer.model")
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Takes 1 (train), 4 (validation) and 2 (test), of 20 scans each. Tests must not change it."""
    folder = tmp_path_factory.mktemp("recordings") / "data"
    cli("simulate", folder, "--scans", 20, "--width", 192, "--take", 1, "--take", 4, "--take", 2, "--workers", 1)
    return folder


@pytest.fixture(scope="session")
def cache(tmp_path_factory, data, llava_med):
    folder = tmp_path_factory.mktemp("prepared") / "cache"
    cli("prepare", "--data", data, "--cache", folder, "--config", TINY, "--workers", 1)
    cli("embed-text", "--cache", folder, "--model", llava_med)
    cli("cache-features", "--cache", folder)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, cache):
    """Trained for long enough to find entities and predict some relations."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    cli("train", "--cache", cache, "--run", folder, *sets("train.epochs=80", "train.validate_every=40"))
    return folder


@pytest.fixture(scope="session")
def brief_data(tmp_path_factory):
    """For tests that run the backbone on every scan, which takes long in bf16 on a CPU that lacks it."""
    folder = tmp_path_factory.mktemp("brief") / "data"
    cli("simulate", folder, "--scans", 4, "--width", 192, "--take", 1, "--take", 4, "--workers", 1)
    return folder


@pytest.fixture
def brief_cache(tmp_path, brief_data, llava_med):
    """Without features."""
    folder = tmp_path / "cache"
    cli("prepare", "--data", brief_data, "--cache", folder, "--config", TINY, "--workers", 1)
    cli("embed-text", "--cache", folder, "--model", llava_med)
    return folder


@pytest.fixture
def own_data(tmp_path, data):
    return shutil.copytree(data, tmp_path / "data")


@pytest.fixture
def own_cache(tmp_path, cache):
    return shutil.copytree(cache, tmp_path / "cache")


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
