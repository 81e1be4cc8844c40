from pathlib import Path

from hepuq.export import export_onnx as write
from hepuq.workflow._stored_hooks import stored_networks


def export_onnx(folder, results, path, inputs, *, run_hooks) -> list[Path]:  # type: ignore[no-untyped-def]
    return write(stored_networks(folder, results, inputs, run_hooks=run_hooks), path)
