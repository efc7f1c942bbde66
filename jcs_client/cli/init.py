from pathlib import Path
from typing import Annotated

import typer

from jcs_client.cli.common import group, plain
from jcs_client.init import task_file

app = group("")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's folder.")] = Path(),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a jcs.yaml that is there.")] = False,
) -> None:
    """Write a commented jcs.yaml from what a folder holds. It needs no server."""
    file = task_file.write(folder, overwrite=overwrite)
    argument = "" if folder == Path() else f" {plain(file)}"
    print(f"Wrote {plain(file)}. Check its guesses, then run `jcs submit{argument} --wait`.")
