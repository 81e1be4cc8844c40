"""The part of the config that says which events to read."""

from hepuq.workflow.config._base import Strict


class EventsConfig(Strict):
    pass
