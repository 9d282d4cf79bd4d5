"""The paper's figure 4: how each language model lays out the triplets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from ..cache.text import Embeddings
from ..core.files import replacing
from ..core.tables import write_csv
from ..core.writing import lock_folder

FIGURE, SEPARATION = "tsne.png", "separation.csv"


def draw_embeddings(models: Sequence[Embeddings], predicates: Sequence[str], out: Path) -> pd.DataFrame:
    """Returns each model's separation: the silhouette of the predicates, by the cosine between centred embeddings.

    It is measured before t-SNE, which can make clusters out of nothing.
    """
    figure = Figure(figsize=(5.5 * len(models) + 1.5, 5), layout="constrained")
    separations = {}
    for panel, embeddings in enumerate(models, start=1):
        vectors = embeddings.triplets.reshape(-1, embeddings.triplets.shape[-1])
        vectors = vectors - vectors.mean(axis=0)
        labels = np.indices(embeddings.triplets.shape[:3])[1].ravel()
        separations[embeddings.model] = silhouette_score(vectors, labels, metric="cosine")
        laid_out = TSNE(3, perplexity=min(30, len(vectors) / 4), metric="cosine", random_state=0).fit_transform(vectors)
        axes = figure.add_subplot(1, len(models), panel, projection="3d")
        title = f"{Path(embeddings.model).name}\nseparation {separations[embeddings.model]:.2f}"
        axes.set_title(title, parse_math=False)
        for number, name in enumerate(predicates):
            axes.scatter(*laid_out[labels == number].T, s=12, color=colormaps["tab20"](number % 20), label=name)
    for text in figure.legend(*axes.get_legend_handles_labels(), loc="outside right center").get_texts():
        text.set_parse_math(False)
    table = pd.DataFrame(separations.items(), columns=["model", "separation"])
    with lock_folder(out, "comparison", [FIGURE, SEPARATION]), replacing(out / FIGURE) as partial:
        figure.savefig(partial, dpi=130)
        write_csv(out / SEPARATION, table)
    return table
