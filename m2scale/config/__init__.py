"""The config: its schema, and how a YAML file and command-line overrides become one."""

from m2scale.config.loading import load_config
from m2scale.config.schema import Config

__all__ = ["Config", "load_config"]
