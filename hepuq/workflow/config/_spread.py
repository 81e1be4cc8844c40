"""The options for model uncertainty."""

from hepuq.workflow.config._base import Strict


class SpreadOptions(Strict):
    pass
