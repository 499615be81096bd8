"""The cases on disk, as conformance/README.md describes them."""

import json
from pathlib import Path
from typing import Any

import msgspec

from .._format.features import GRAPH_FEATURES, STORAGE_FEATURES

TEXT = "text"  # not a feature of files: a reader's claim to take the text form as input
TEXT_FEATURES = "text_features"  # and to know that form's member `features`
FEATURES = (*STORAGE_FEATURES, *GRAPH_FEATURES)


def cases_directory() -> Path:
    here = Path(__file__).resolve().parent
    return here / "cases" if (here / "cases").is_dir() else here.parents[1] / "conformance/cases"


class Case(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    rules: list[str]
    features: list[str]
    file: str
    expected: str = ""
    error: str = ""
    value_features: list[str] = []
    expand: dict[str, tuple[str, int]] = {}
    large: bool = False
    expected_arrays: str = ""
    full_check: bool = False

    @property
    def topic(self) -> str:
        return self.id.rpartition("/")[0]

    def input(self, scratch: Path) -> Path:
        if not self.expand:
            return cases_directory() / self.file
        path = scratch / self.file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._expanded(self.file))
        return path

    def value(self) -> Any:
        return json.loads(self._expanded(self.expected or self.expected_arrays))

    def _expanded(self, name: str) -> bytes:
        data = (cases_directory() / name).read_bytes()
        for marker, (text, times) in self.expand.items():
            before, counter, after = text.partition("#")
            if counter:
                text = before + (after + before).join(map(str, range(1, times + 1))) + after
            data = data.replace(marker.encode(), text.encode() * (1 if counter else times))
        return data


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    rules: dict[str, str]
    cases: list[Case]


def load_suite() -> Suite:
    return msgspec.json.decode((cases_directory() / "index.json").read_bytes(), type=Suite)
