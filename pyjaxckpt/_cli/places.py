"""The paths that commands are given."""

import argparse
from pathlib import Path

from .._format.container import MANIFEST_NAME
from .._io.steps import list_runs, list_steps
from .._storage import urls
from .._storage.base import Place
from .._storage.locate import locate
from .output import UsageError


def add_json_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_select_option(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--select", metavar="PATH", action="append", default=[], help=f"{meaning}; may be repeated"
    )


def place_of(path: str) -> Place:
    try:
        return locate(path)
    except ValueError as error:  # an unknown protocol
        raise UsageError(f"{urls.shown(path)}: {error}") from None


def steps_in(place: Place) -> dict[int, Place]:
    """The steps of a manager's directory, and none for any other place."""
    return list_steps(place) if _is_plain_folder(place) else {}


def runs_in(place: Place) -> dict[str, Place]:
    return list_runs(place) if _is_plain_folder(place) else {}


def _is_plain_folder(place: Place) -> bool:
    return place.kind() == "directory" and place.child(MANIFEST_NAME).kind() is None


def new_folder(path: str) -> Path:
    folder = Path(path)
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Give a new folder.")
    return folder


def one_checkpoint(path: str) -> Place:
    place = place_of(path)
    steps = steps_in(place)
    if steps:
        latest = steps[max(steps)].name
        raise UsageError(f"{place.name} is a run of steps. Give one of them, such as {latest}")
    return place
