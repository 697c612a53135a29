"""Features as points in a plane."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from ocl_bench.errors import UserError

Projection = Literal["pca", "tsne"]


def project(features: NDArray[np.float32], kind: Projection) -> NDArray[np.float32]:
    """[n, 2], of the features' directions: methods compare by angle, and towers differ in scale."""
    if len(features) < 5:
        raise UserError(f"There are only {len(features)} test images to draw. It needs 5.")
    perplexity = min(30, (len(features) - 1) / 3)
    model = PCA(2, random_state=0) if kind == "pca" else TSNE(perplexity=perplexity, random_state=0)
    points: NDArray[np.float32] = model.fit_transform(normalize(features))
    return points
