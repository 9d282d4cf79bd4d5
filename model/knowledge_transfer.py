"""Knowledge transfer from the language model (section 2.3), and the classifier of predicates."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .settings import ModelSettings
from .tensors import Shape
from .transformer import DecoderLayer, sine_positions


def standardise(embeddings: Tensor) -> Tensor:
    """Centres prompts' embeddings [..., D] and gives each unit variance. Raw, they are long and nearly parallel."""
    centred = embeddings - embeddings.flatten(0, -2).mean(dim=0)
    return F.normalize(centred, dim=-1) * embeddings.shape[-1] ** 0.5  # type: ignore[no-any-return]


class KnowledgeTransfer(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__()
        width, text = settings.width, shape.text_width
        self.align = nn.Linear(width, text) if text else None
        self.textual = nn.Linear(text, width) if text else nn.Identity()
        self.views = nn.Parameter(0.02 * torch.randn(len(settings.views), 1, width))
        self.cross_attention = nn.ModuleList(
            DecoderLayer(width, settings.heads, settings.relation.feedforward, settings.dropout)
            for _ in range(settings.relation.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.to_text = nn.Parameter(torch.randn(text, width) / width**0.5) if text else None
        self.classifier = nn.Linear(text or width, shape.predicates)
        nn.init.constant_(self.classifier.bias, -3.0)

    @torch.no_grad()
    def initialise_classifier(self, predicate_embeddings: Tensor) -> None:
        """From the embeddings [Z, D] of "A scene of [predicate]"."""
        self.classifier.weight.copy_(F.normalize(standardise(predicate_embeddings), dim=-1))

    def forward(self, pairs: Tensor, maps: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Bi-modal pairs [N, E, E, C] and each view's map to logits [N, E, E, Z] and the aligned features."""
        aligned = None if self.align is None else self.align(pairs)
        # The textual part is the model's own estimate. The true triplet's embedding would give the answer away.
        # It is scaled by C / D, or one step of Adam over thousands of channels would drown the other two parts.
        textual = 0 if aligned is None else self.textual(aligned) * (pairs.shape[-1] / aligned.shape[-1])
        x = (pairs + textual).flatten(1, 2)
        _, height, width, channels = maps[0].shape
        values = torch.cat([view.flatten(1, 2) for view in maps], dim=1)
        keys = values + (sine_positions(height, width, channels, x.device) + self.views).flatten(0, 1)
        for layer in self.cross_attention:
            x = layer(x, x.new_zeros(()), keys, values)
        # Two linear maps in a row: multiplying them first spares a pass through D channels for every pair.
        weight = self.classifier.weight if self.to_text is None else self.classifier.weight @ self.to_text
        return F.linear(self.norm(x), weight, self.classifier.bias).unflatten(1, pairs.shape[1:3]).float(), aligned
