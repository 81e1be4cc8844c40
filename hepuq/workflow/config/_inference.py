"""The options for intervals and coverage."""

from hepuq.workflow.config._base import Strict


class Inference(Strict):
    pass
