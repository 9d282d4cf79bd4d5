"""Loads LLaVA-Med's language tower, another language model or a CLIP text encoder, and embeds sentences with it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from accelerate import cpu_offload
from torch import Tensor

from ..cache.text import LLAVA_MED
from ..core.compute.cards import find_device
from ..core.compute.hardware import Hardware
from ..core.errors import InputError, first_line, is_out_of_memory, short_list, warn
from ..core.progress import progress_bar

LLAVA_MED_REVISION = "91bb16c122001ddc9cf1fd36ce1dae09448943a2"
LARGE_MODEL_WIDTH = 2048
"""From this width up, float32 weights would not fit a 24 GB machine, so bf16 is used even where it is slow."""
TOKENS_PER_PASS = 512
WORKING_BYTES = 2**30
_NESTED_TOWER = {r"^language_model\.model\.": "", r"^model\.language_model\.": ""}


class _Architecture(NamedTuple):
    tower: Any
    config: Any
    tokenizer: Any = transformers.AutoTokenizer
    renames: dict[str, str] | None = None


def _architecture(model: str, revision: str | None) -> _Architecture:
    settings, _ = transformers.PreTrainedConfig.get_config_dict(model, revision=revision)
    kind = settings.get("model_type")
    if "delta" in Path(model).name.lower():
        raise InputError(
            f"{model} looks like an unmerged delta, whose values mean nothing. Merge it with its base first."
        )
    if kind == "llava_mistral":
        # The Auto classes do not know this type. It is a Mistral with extra keys for the vision side.
        tower = {key: value for key, value in settings.items() if key not in ("model_type", "architectures")}
        return _Architecture(
            transformers.MistralModel, transformers.MistralConfig(**tower), transformers.LlamaTokenizer
        )
    config = transformers.AutoConfig.from_pretrained(model, revision=revision)
    if kind in ("clip", "clip_text_model"):
        return _Architecture(transformers.CLIPTextModel, config.get_text_config())
    if "text_config" in settings:
        return _Architecture(transformers.AutoModel, config.get_text_config(), renames=_NESTED_TOWER)
    auto = transformers.AutoModelForTextEncoding if config.is_encoder_decoder else transformers.AutoModel
    return _Architecture(auto, config)


def _passes(token_rows: list[tuple[int, ...]]) -> Iterator[dict[tuple[int, ...], int]]:
    """Numbers the distinct prefixes of sorted sentences, in groups that hold whole sentences."""
    nodes: dict[tuple[int, ...], int] = {}
    for tokens in token_rows:
        if len(nodes) >= TOKENS_PER_PASS:
            yield nodes
            nodes = {}
        for end in range(1, len(tokens) + 1):
            nodes.setdefault(tokens[:end], len(nodes))
    yield nodes


def _fits(network: torch.nn.Module, device: torch.device) -> bool:
    weights_bytes = sum(parameter.nbytes for parameter in network.parameters())
    return weights_bytes + WORKING_BYTES <= torch.cuda.mem_get_info(device)[0]


class LanguageModel:
    def __init__(self, model: str, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        revision = LLAVA_MED_REVISION if model == LLAVA_MED else None
        try:
            kind, config, tokenizer, renames = _architecture(model, revision)
            self.tokenizer = tokenizer.from_pretrained(model, revision=revision)
            self.hardware = Hardware(device, bf16=getattr(config, "hidden_size", 0) >= LARGE_MODEL_WIDTH)
            self.network, loading = kind.from_pretrained(
                model,
                revision=revision,
                config=config,
                key_mapping=renames,
                dtype=torch.bfloat16 if self.hardware.bf16 else torch.float32,
                output_loading_info=True,
            )
        except (OSError, ValueError, RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise InputError(f"This job has too little memory to load {model}. LLaVA-Med needs 16 GB.") from None
            raise InputError(
                f"Cannot load the language model {model}: {first_line(error)}.\n"
                "No other model is used in its place. Name a hub id that you can reach, or a folder, with --model."
            ) from None
        # Neither of these faults raises in transformers: weights are drawn at random, and prompts come out empty.
        if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
            raise InputError(f"{model} lacks the tensors {short_list(missing, 3)}. Download it again.")
        if self.tokenizer("sawing")["input_ids"] == self.tokenizer("patient")["input_ids"]:
            raise InputError(f"{model} has no working tokenizer. Is its tokenizer.model or tokenizer.json missing?")

    def move_to_device(self) -> None:
        """On a GPU that cannot hold all of the weights, each is copied there for as long as it is in use."""
        device = self.hardware.device
        if self.hardware.is_gpu and not _fits(self.network, device):
            cpu_offload(self.network, execution_device=device)
            self.hardware.announce("plain, with the weights in main memory")
        else:
            self.network.to(device)
            self.hardware.announce()

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """[N, D]: the mean of the last layer's features over each sentence's own tokens, in float32."""
        rows = [tuple(tokens) for tokens in self.tokenizer(list(sentences))["input_ids"]]
        config = self.network.config
        shares_prefixes = config.model_type in ("llama", "mistral")
        distinct = sorted(set(rows))
        means: dict[tuple[int, ...], Tensor] = {}
        with progress_bar("embed", "sentence", total=len(distinct)) as bar:
            for part in self._by_prefix(distinct) if shares_prefixes else self._by_length(distinct):
                means |= part
                bar.update(len(means) - bar.n)
        return torch.stack([means[tokens] for tokens in rows]).cpu()

    def _by_length(self, rows: list[tuple[int, ...]]) -> Iterator[dict[tuple[int, ...], Tensor]]:
        """Sentences of one length go together, so there is no padding to keep out of the mean."""
        for length in sorted(set(map(len, rows))):
            same = [tokens for tokens in rows if len(tokens) == length]
            size = max(1, TOKENS_PER_PASS // length)
            for batch in (same[start : start + size] for start in range(0, len(same), size)):
                states = self.network(input_ids=torch.tensor(batch, device=self.hardware.device)).last_hidden_state
                yield dict(zip(batch, states.float().mean(dim=1)))

    def _by_prefix(self, rows: list[tuple[int, ...]]) -> Iterator[dict[tuple[int, ...], Tensor]]:
        """In a causal model a token's features depend on its prefix alone, and the prompts share most of theirs.

        So each distinct prefix is one position of a single sequence, masked to attend to its own ancestors.
        """
        device = self.hardware.device
        dtype = self.network.dtype
        sentences = set(rows)
        for nodes in _passes(rows):
            ancestors = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
            for prefix, node in nodes.items():
                ancestors[node, [nodes[prefix[:end]] for end in range(1, len(prefix) + 1)]] = True
            mask = torch.zeros(ancestors.shape, dtype=dtype).masked_fill(~ancestors, torch.finfo(dtype).min)
            states = self.network(
                input_ids=torch.tensor([[prefix[-1] for prefix in nodes]], device=device),
                position_ids=torch.tensor([[len(prefix) - 1 for prefix in nodes]], device=device),
                attention_mask=mask[None, None].to(device),
                use_cache=False,
            ).last_hidden_state[0]
            means = (ancestors / ancestors.sum(dim=1, keepdim=True)).to(device) @ states.float()
            yield {prefix: means[node] for prefix, node in nodes.items() if prefix in sentences}


def _embed_on(device: torch.device, model: str, sentences: Sequence[str]) -> Tensor:
    language_model = LanguageModel(model, device)
    language_model.move_to_device()
    return language_model.embed(sentences)


def embed_sentences(model: str, sentences: Sequence[str]) -> Tensor:
    try:
        return _embed_on(find_device(), model, sentences)
    except torch.OutOfMemoryError:
        warn("The GPU ran out of memory, so the CPU takes over.")
    return _embed_on(torch.device("cpu"), model, sentences)
