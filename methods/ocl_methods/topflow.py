"""TopFlow: MVP with two more loss terms, L = L_MVP + L_DFM + L_GTP. It predicts exactly as MVP.

The paper gives no weights for the terms, so both are 1. Its code was not available: `parts/dfm.py`
and `parts/gtp.py` give their equations, and say how each unclear point is read.

With DINOv2-S, DFM at that weight costs accuracy, and ψ collapses, which switches GTP off.
`preset=gentle` is ours: a tenth of DFM, and GTP's mean over pairs with a fixed ψ.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeInt

from ocl_baselines.mvp import Mvp
from ocl_bench.parts import status
from ocl_bench.parts.dfm import DfmConfig
from ocl_bench.parts.gtp import GtpConfig
from ocl_bench.settings import WithPresets, added


class TopFlow(Mvp):
    title = "TopFlow"
    port_status = status.FROM_PAPER
    paper = "Online Versatile Incremental Learning, ECCV 2026"

    class Config(Mvp.Config, WithPresets):
        presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
            "gentle": {"dfm.weight": 0.1, "gtp.reduction": "mean", "gtp.train_psi": False}
        }

        preset: Literal["paper", "gentle"] = added("paper")
        dfm: DfmConfig = DfmConfig()
        gtp: GtpConfig = GtpConfig()


class TopFlowReplay(TopFlow):
    """TopFlow with ER's reservoir. Every term sees the stream batch and the replayed samples."""

    title = "TopFlow-R"
    family = "replay"

    class Config(TopFlow.Config):
        buffer_size: NonNegativeInt = 2000
