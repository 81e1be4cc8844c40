"""The options of a learnt observable."""

from hepuq.workflow.config._base import Strict


class NetworkOptions(Strict):
    pass
