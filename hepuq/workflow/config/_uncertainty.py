"""The options for calibration, gates and conformal intervals."""

from hepuq.workflow.config._base import Strict


class ChainOptions(Strict):
    pass
