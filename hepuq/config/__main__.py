"""Writes the JSON Schemas and the config's reference page into a folder."""

import sys
from pathlib import Path

from hepuq.config._reference import reference_files

if __name__ == "__main__":
    for name, text in reference_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
