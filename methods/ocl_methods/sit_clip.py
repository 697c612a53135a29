"""Symmetric image-text tuning: match images only against the names present in their batch.

Loss: eq. 5 of the paper. Names that were seen earlier but have no image in the batch would be
pushed away with nothing to pull them back, so they are left out. All else is AIT-CLIP, including
its departures from the release.
"""

from collections.abc import Sequence

from torch import Tensor

from ocl_baselines.ait_clip import AitClip
from ocl_bench import Batch
from ocl_bench.transfer import upload


class SitClip(AitClip):
    title = "SIT-CLIP"

    def candidates(self, batch: Batch) -> tuple[Sequence[str], Tensor]:
        present, targets = batch.host_labels.unique(return_inverse=True)
        names = [batch.classes[label] for label in present.tolist()]
        return names, upload(targets, self.context.device)
