"""From branches to objects and definitions, and their images under the maps."""
