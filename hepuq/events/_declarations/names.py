"""The one rule by which a name in the config means samples."""

from collections.abc import Mapping, Sequence

from hepuq.core import InputError, Key, suggest


def named_samples(names: Sequence[str], processes: Mapping[str, str], key: Key = ()) -> list[str]:
    """The samples that have one of these names, or belong to a process that has. `processes` is by sample."""
    samples = []
    for name in names:
        if not (found := [sample for sample, process in processes.items() if name in (sample, process)]):
            hint = suggest(name, [*processes, *processes.values()])
            raise InputError(f"There is no sample or process '{name}'.{hint}", key)
        samples += found
    return list(dict.fromkeys(samples))
