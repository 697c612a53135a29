"""TopFlow: MVP with two more loss terms, L = L_MVP + L_DFM + L_GTP. It predicts exactly as MVP.

The paper gives no weights for the terms, so both are 1. Its code was not available: `dfm.py` and
`gtp.py` say how each unclear point is read.
"""

from ocl_baselines.mvp import Mvp
from ocl_methods.dfm import DfmConfig
from ocl_methods.gtp import GtpConfig


class TopFlow(Mvp):
    title = "TopFlow"
    paper = "Online Versatile Incremental Learning, ECCV 2026"

    class Config(Mvp.Config):
        dfm: DfmConfig = DfmConfig()
        gtp: GtpConfig = GtpConfig()
