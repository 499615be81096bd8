"""Value types of the standard library."""

import collections
import datetime as dt
import decimal
import fractions
import gc
import logging
import os
import pathlib
import random
import re
import types
import uuid
import zoneinfo
from operator import attrgetter
from typing import Any

from ...._errors import UnsupportedError
from ...leaf_codec import LeafCodec, exactly, expect, expect_small_int

_LONGEST_PATTERN = 1 << 16
_LONGEST_LOGGER_NAME = 512
_PATHS: dict[type, str] = {
    pathlib.PosixPath: "native",
    pathlib.WindowsPath: "native",
    pathlib.PurePosixPath: "posix",
    pathlib.PureWindowsPath: "windows",
}
_FLAVOURS = {
    "native": pathlib.Path,
    "posix": pathlib.PurePosixPath,
    "windows": pathlib.PureWindowsPath,
}


def _split_moment(moment: Any) -> tuple[Any, ...]:
    return moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold


def _moment(name: str, cls: Any) -> LeafCodec:
    def make(iso: str, tzinfo: Any, fold: int) -> Any:
        return cls.fromisoformat(iso).replace(tzinfo=tzinfo, fold=expect(fold, int))

    return LeafCodec(name, exactly(cls), _split_moment, make)


def _split_timezone(zone: dt.timezone) -> tuple[Any, ...]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return offset, None if name == dt.timezone(offset).tzname(None) else name


def _split_zone(zone: zoneinfo.ZoneInfo) -> tuple[str]:
    if zone.key is None:
        raise UnsupportedError("a time zone that was read from a file and has no key.")
    return (zone.key,)


def _make_random(state: Any) -> random.Random:
    version, _, next_gauss = expect(state, tuple)
    if expect(version, int) != random.Random.VERSION:
        raise ValueError("its state is of another version")
    expect(next_gauss, float, type(None))
    generator = random.Random(0)
    generator.setstate(state)
    return generator


def _make_pattern(text: Any, flags: Any) -> "re.Pattern[Any]":
    if len(expect(text, str, bytes)) > _LONGEST_PATTERN or expect(flags, int) & re.DEBUG:
        raise ValueError(
            f"it is longer than {_LONGEST_PATTERN:,} characters, or has the DEBUG flag"
        )
    return re.compile(text, flags)


def _split_logger(logger: logging.Logger) -> tuple[str | None]:
    """Only its name is stored. Its level and handlers belong to the program that loads it."""
    if logger is logging.root:
        return (None,)
    if logging.root.manager.loggerDict.get(logger.name) is not logger:
        raise UnsupportedError("a logger that has no name to be found by. Use logging.getLogger.")
    return (logger.name,)


def _make_logger(name: Any) -> logging.Logger:
    # `logging` makes an entry for each prefix of the name.
    if len(expect(name, str, type(None)) or "") > _LONGEST_LOGGER_NAME:
        raise ValueError(f"its name is longer than {_LONGEST_LOGGER_NAME} characters")
    return logging.getLogger(name)


def _split_proxy(proxy: Any) -> tuple[Any]:
    (mapping,) = gc.get_referents(proxy)  # the only way to see what it shows
    if mapping is os.environ:
        raise UnsupportedError("a view of os.environ, which may hold secrets.")
    return (dict(proxy),)


def _integers(make: Any) -> Any:
    return lambda *fields: make(*map(expect_small_int, fields))


CODECS = (
    LeafCodec("slice", exactly(slice), attrgetter("start", "stop", "step"), slice),
    LeafCodec("range", exactly(range), attrgetter("start", "stop", "step"), _integers(range)),
    LeafCodec(
        "bytearray",
        exactly(bytearray),
        lambda data: (bytes(data),),
        lambda data: bytearray(expect(data, bytes)),
    ),
    LeafCodec(
        "deque",
        exactly(collections.deque),
        lambda items: (list(items), items.maxlen),
        lambda items, maxlen: collections.deque(expect(items, list), maxlen),
    ),
    LeafCodec(
        "mapping_proxy",
        exactly(types.MappingProxyType),
        _split_proxy,
        lambda mapping: types.MappingProxyType(expect(mapping, dict)),
    ),
    LeafCodec(
        "path",
        exactly(*_PATHS),
        lambda path: (_PATHS[type(path)], path.as_posix()),
        lambda flavour, text: _FLAVOURS[expect(flavour, str)](expect(text, str)),
    ),
    LeafCodec("date", exactly(dt.date), lambda date: (date.isoformat(),), dt.date.fromisoformat),
    _moment("time", dt.time),
    _moment("datetime", dt.datetime),
    LeafCodec(
        "timedelta",
        exactly(dt.timedelta),
        attrgetter("days", "seconds", "microseconds"),
        _integers(dt.timedelta),
    ),
    LeafCodec(
        "timezone",
        exactly(dt.timezone),
        _split_timezone,
        lambda offset, name: dt.timezone(offset) if name is None else dt.timezone(offset, name),
    ),
    LeafCodec(
        "zoneinfo",
        exactly(zoneinfo.ZoneInfo),
        _split_zone,
        lambda key: zoneinfo.ZoneInfo(_zone_key(key)),
    ),
    LeafCodec(
        "decimal",
        exactly(decimal.Decimal),
        lambda number: (str(number),),
        lambda text: decimal.Decimal(expect(text, str)),
    ),
    LeafCodec(
        "fraction",
        exactly(fractions.Fraction),
        attrgetter("numerator", "denominator"),
        _integers(fractions.Fraction),
    ),
    LeafCodec(
        "uuid", exactly(uuid.UUID), lambda u: (u.hex,), lambda text: uuid.UUID(expect(text, str))
    ),
    LeafCodec("pattern", exactly(re.Pattern), attrgetter("pattern", "flags"), _make_pattern),
    LeafCodec("logger", lambda cls: issubclass(cls, logging.Logger), _split_logger, _make_logger),
    LeafCodec("random", exactly(random.Random), lambda rng: (rng.getstate(),), _make_random),
)


def _zone_key(key: Any) -> str:
    if "." in expect(key, str):  # zoneinfo turns a key into the name of a module to import
        raise ValueError(f"{key!r} is not a time zone")
    return str(key)
