"""The config: its schema, and reading it with errors that name the line."""

from hepuq.workflow.config._analysis import Config
from hepuq.workflow.config._loading import ConfigSource, load_config, opened_config

__all__ = ["Config", "ConfigSource", "load_config", "opened_config"]
