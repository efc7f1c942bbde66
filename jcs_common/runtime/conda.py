"""Installs conda packages into a folder: `python -m jcs_common.runtime.conda PREFIX SPEC…`.

It runs in a process of its own, because the installer starts threads, and its callers must fork safely.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str], channel: str, platform: str | None) -> None:
    """With a `platform`, one package is fetched for another machine, without what it depends on."""
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        gateway = rattler.Gateway(cache_dir=Path(downloads, "index"))
        if platform:
            found = await gateway.query([channel], [rattler.Platform(platform)], specs, recursive=False)
            records = sorted((each for of_source in found for each in of_source), key=lambda each: each.version)[-1:]
            if not records:
                raise LookupError(f"{channel} has no {specs[0]} for {platform}.")
        else:
            virtual = rattler.VirtualPackage.detect()
            records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--channel", default="conda-forge")
    parser.add_argument("--platform")
    try:
        asyncio.run(install(**vars(parser.parse_args())))
    except Exception as error:
        sys.exit(str(error))
