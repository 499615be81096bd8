"""`metadata` takes what people keep their settings in."""

import argparse
import dataclasses
import datetime
import enum
import types
from pathlib import PurePosixPath
from typing import NamedTuple

import attrs
import jax.numpy as jnp
import ml_collections
import numpy as np
import omegaconf
import pydantic
import pytest

import pyjaxckpt as ckpt

SETTINGS = {"rate": 0.5, "data": {"sizes": [1, 2]}}


@dataclasses.dataclass
class Fields:
    rate: float
    data: object


@attrs.define
class Attributes:
    rate: float
    data: object


class Record(NamedTuple):
    rate: float
    data: object


class Model(pydantic.BaseModel):
    rate: float
    data: dict


@pytest.mark.parametrize(
    "given",
    [
        *(kind(**SETTINGS) for kind in (Fields, Attributes, Record, Model, argparse.Namespace)),
        Fields(0.5, types.SimpleNamespace(sizes=(1, np.int8(2)))),
        ml_collections.ConfigDict(SETTINGS),
        omegaconf.OmegaConf.create({"rate": "${other}", "other": 0.5, "data": SETTINGS["data"]}),
    ],
    ids=lambda given: type(given).__name__,
)
def test_a_config_is_stored_as_its_members(given, tmp_path):
    ckpt.save(tmp_path / "whole", 1, metadata=given)
    ckpt.save(tmp_path / "inside", 1, metadata={"config": given})
    whole = ckpt.info(tmp_path / "whole").metadata
    assert ckpt.info(tmp_path / "inside").metadata == {"config": whole}
    whole.pop("other", None)
    assert whole == SETTINGS


def test_the_values_that_configs_hold(tmp_path):
    class Keys(pydantic.BaseModel):
        token: pydantic.SecretStr

    given = {
        "folder": PurePosixPath("data/train"),
        "day": datetime.date(2020, 2, 29),
        "dtypes": [jnp.bfloat16, np.float32, np.dtype("int8")],
        "modes": [enum.Enum("Mode", "FAST").FAST, enum.StrEnum("Size", "SMALL").SMALL],
        "keys": Keys(token="hunter2"),
    }
    with ckpt.Manager(tmp_path) as manager:
        manager.save(1, 1, metadata=given)
    assert ckpt.info(manager.path()).metadata == {
        "folder": "data/train",
        "day": "2020-02-29",
        "dtypes": ["bfloat16", "float32", "int8"],
        "modes": ["FAST", "small"],
        "keys": {"token": "**********"},
    }


@pytest.mark.parametrize("value", [print, np.floating, Fields, np.ones(2), bytearray(1)])
def test_a_member_with_no_json_form_is_named(value):
    with pytest.raises(ckpt.UnsupportedError, match=r"metadata\['data'\] has the type"):
        ckpt.dumps(1, metadata=Fields(0.5, value))


def test_a_config_that_holds_itself_is_refused():
    config = Fields(0.5, None)
    config.data = config
    with pytest.raises(ckpt.UnsupportedError, match="nesting of metadata"):
        ckpt.dumps(1, metadata=config)
