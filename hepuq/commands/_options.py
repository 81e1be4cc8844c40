"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

NOT_VALID = 3
"""The status of a command that finished, and whose result is not valid."""

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The analysis, as a YAML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a finished run.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Workers = Annotated[int | None, typer.Option(min=1, help="The most cores to use. Default: all.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Override the seed.")]
Unblind = Annotated[bool, typer.Option("--unblind", help="Show collision data in blind regions.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster at this address.")]
RunHooks = Annotated[bool, typer.Option("--run-hooks", help="Allow the Python hooks stored in the run folder to run.")]
