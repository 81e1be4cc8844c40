from hepuq.workflow._training.stage import FoldTask, trained_fold  # noqa: F401
