"""pandas: frames, series, indexes and their values, through its public constructors alone."""

import datetime
import importlib
import sys
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._errors import UnsupportedError
from ..leaf_codec import LeafCodec, expect, expect_each
from ..reflect import lookup

Parts = dict[str, Any]


class _Form(NamedTuple):
    classes: str  # the names of those that are stored in this form
    split: Callable[[Any], Parts]
    make: Callable[..., Any]  # takes the pandas module, and the parts by name


def _values(holder: Any) -> Any:
    """A column or an index, as a NumPy array of numbers or objects, or as one of pandas's own."""
    import numpy as np

    is_numpy = isinstance(holder.dtype, np.dtype) and holder.dtype.kind not in "mM"
    return holder.to_numpy() if is_numpy else holder.array


def _checked(pandas: Any, values: Any) -> Any:
    """An array, which the options of `load` may have made a JAX one."""
    import jax
    import numpy as np

    if isinstance(values, pandas.api.extensions.ExtensionArray):
        return values
    if type(values) is np.ndarray or isinstance(values, jax.Array):
        return np.asarray(values)
    raise TypeError(f"expected an array, found {type(values).__name__}")


def _index(pandas: Any, index: Any) -> Any:
    if not isinstance(index, pandas.Index):
        raise TypeError(f"expected an index, found {type(index).__name__}")
    return index


def _label(name: Any) -> Any:
    """pandas hashes a name, so only plain ones are let through."""
    for part in name if type(name) is tuple else (name,):
        if type(part).__module__.partition(".")[0] not in (
            "builtins",
            "datetime",
            "numpy",
            "pandas",
        ):
            raise TypeError(f"a {type(part).__name__} cannot be a name")
    return name


def _split_table(table: Any, **parts: Any) -> Parts:
    unique = not table.flags.allows_duplicate_labels
    return {**parts, "index": table.index, "attrs": table.attrs, "unique": unique}


def _finish_table(table: Any, attrs: Any, unique: Any) -> Any:
    table.attrs = expect(attrs, dict)
    table.flags.allows_duplicate_labels = not expect(unique, bool)
    return table


def _make_series(pandas: Any, data: Any, name: Any, index: Any, attrs: Any, unique: Any) -> Any:
    data = _checked(pandas, data)
    series = pandas.Series(data, _index(pandas, index), data.dtype, _label(name), copy=True)
    return _finish_table(series, attrs, unique)


def _split_frame(frame: Any) -> Parts:
    return _split_table(frame, data=[_values(c) for _, c in frame.items()], columns=frame.columns)


def _make_frame(pandas: Any, data: Any, columns: Any, index: Any, attrs: Any, unique: Any) -> Any:
    arrays = [_checked(pandas, values) for values in expect(data, list)]
    rows = pandas.RangeIndex(len(_index(pandas, index)))
    frame = pandas.DataFrame(
        {i: pandas.Series(a, rows, a.dtype) for i, a in enumerate(arrays)}, rows
    )
    frame.index = index
    frame.columns = _index(pandas, columns)
    return _finish_table(frame, attrs, unique)


def _split_index(index: Any) -> Parts:
    frequency = index.freqstr if index.dtype.kind in "mM" else None
    return {"data": _values(index), "name": index.name, "frequency": frequency}


def _make_index(pandas: Any, data: Any, name: Any, frequency: Any) -> Any:
    data = _checked(pandas, data)
    index = pandas.Index(data, data.dtype, name=_label(name), tupleize_cols=False)
    return index if frequency is None else type(index)(index, freq=expect(frequency, str))


def _make_range(pandas: Any, span: Any, name: Any) -> Any:
    return pandas.RangeIndex.from_range(expect(span, range), _label(name))


def _make_levels(pandas: Any, levels: Any, codes: Any, names: Any) -> Any:
    return pandas.MultiIndex(
        [_index(pandas, level) for level in expect(levels, list)],
        [_checked(pandas, numbers) for numbers in expect(codes, list)],
        names=list(map(_label, expect(names, list))),
    )


def _make_categorical(pandas: Any, codes: Any, categories: Any, ordered: Any) -> Any:
    dtype = pandas.CategoricalDtype(_index(pandas, categories), expect(ordered, bool))
    return pandas.Categorical.from_codes(_checked(pandas, codes), dtype=dtype)


def _make_nullable(pandas: Any, data: Any, mask: Any) -> Any:
    data = _checked(pandas, data)
    name = {"b": "BooleanArray", "f": "FloatingArray"}.get(data.dtype.kind, "IntegerArray")
    return getattr(pandas.arrays, name)(data, _checked(pandas, mask))


def _split_text(text: Any) -> Parts:
    items = text.to_numpy(object, na_value=None).tolist()
    return {"items": items, "storage": text.dtype.storage, "missing": text.dtype.na_value}


def _make_text(pandas: Any, items: Any, storage: Any, missing: Any) -> Any:
    options = {} if missing is pandas.NA else {"na_value": expect(missing, float)}
    try:
        dtype = pandas.StringDtype(expect(storage, str), **options)
    except ImportError:  # the strings are the same without pyarrow
        dtype = pandas.StringDtype("python", **options)
    return pandas.array(list(expect_each(items, str, type(None))), dtype)


def _zone(zone: Any) -> Any:
    return expect(zone, type(None), datetime.timezone, zoneinfo.ZoneInfo)


def _make_times(pandas: Any, ticks: Any, unit: Any, zone: Any) -> Any:
    times = pandas.array(_checked(pandas, ticks).astype("i8").view(f"M8[{expect(unit, str)}]"))
    return times if zone is None else times.tz_localize("UTC").tz_convert(_zone(zone))


def _make_durations(pandas: Any, ticks: Any, unit: Any) -> Any:
    return pandas.array(_checked(pandas, ticks).astype("i8").view(f"m8[{expect(unit, str)}]"))


def _make_periods(pandas: Any, ticks: Any, frequency: Any) -> Any:
    dtype = pandas.PeriodDtype(expect(frequency, str))
    return pandas.arrays.PeriodArray(_checked(pandas, ticks).astype("i8"), dtype=dtype)


def _make_intervals(pandas: Any, left: Any, right: Any, closed: Any) -> Any:
    bounds = _index(pandas, left), _index(pandas, right)
    return pandas.arrays.IntervalArray.from_arrays(*bounds, expect(closed, str))


def _make_scalar(pandas: Any, array: Any) -> Any:
    return _checked(pandas, array)[0]


_FORMS = {
    "frame": _Form("DataFrame", _split_frame, _make_frame),
    "series": _Form(
        "Series", lambda s: _split_table(s, data=_values(s), name=s.name), _make_series
    ),
    "index": _Form(
        "Index CategoricalIndex DatetimeIndex IntervalIndex PeriodIndex TimedeltaIndex",
        _split_index,
        _make_index,
    ),
    "range_index": _Form(
        "RangeIndex",
        lambda i: {"span": range(i.start, i.stop, i.step), "name": i.name},
        _make_range,
    ),
    "multi_index": _Form(
        "MultiIndex",
        lambda i: {"levels": list(i.levels), "codes": list(i.codes), "names": list(i.names)},
        _make_levels,
    ),
    "categorical": _Form(
        "Categorical",
        lambda a: {"codes": a.codes, "categories": a.categories, "ordered": bool(a.ordered)},
        _make_categorical,
    ),
    "nullable": _Form(
        "BooleanArray FloatingArray IntegerArray",
        lambda a: {"data": a.to_numpy(a.dtype.numpy_dtype, na_value=False), "mask": a.isna()},
        _make_nullable,
    ),
    "text": _Form("StringArray ArrowStringArray", _split_text, _make_text),
    "times": _Form(
        "DatetimeArray", lambda a: {"ticks": a.asi8, "unit": a.unit, "zone": a.tz}, _make_times
    ),
    "durations": _Form(
        "TimedeltaArray", lambda a: {"ticks": a.asi8, "unit": a.unit}, _make_durations
    ),
    "periods": _Form(
        "PeriodArray", lambda a: {"ticks": a.asi8, "frequency": a.freqstr}, _make_periods
    ),
    "intervals": _Form(
        "IntervalArray",
        lambda a: {"left": a.left, "right": a.right, "closed": a.closed},
        _make_intervals,
    ),
    "scalar": _Form(
        "Interval Period Timedelta Timestamp",
        lambda value: {"array": sys.modules["pandas"].array([value])},
        _make_scalar,
    ),
    "NA": _Form("NAType", lambda value: {}, lambda pandas: pandas.NA),
    "NaT": _Form("NaTType", lambda value: {}, lambda pandas: pandas.NaT),
}
_FORM_NAMES = {cls: name for name, form in _FORMS.items() for cls in form.classes.split()}


def _handles(cls: type) -> bool:
    return cls.__name__ in _FORM_NAMES and lookup.package_of(str(cls.__module__)) == "pandas"


def _split(value: Any) -> tuple[Any, ...]:
    name = _FORM_NAMES[type(value).__name__]
    parts = _FORMS[name].split(value)
    try:
        twin = _make(name, parts)
    except (TypeError, ValueError) as error:
        raise UnsupportedError(
            f"a pandas {type(value).__name__} that could not be loaded: {error}."
        ) from None
    if _describe(twin) != _describe(value):
        raise UnsupportedError(
            f"a pandas {type(value).__name__} that would come back with another dtype or frequency."
            " Convert it to an ordinary one."
        )
    return name, parts


def _describe(value: Any) -> list[Any]:
    """What a constructor could infer wrongly."""
    dtypes = (
        list(value.dtypes) if type(value).__name__ == "DataFrame" else getattr(value, "dtype", None)
    )
    frequency = getattr(value, "freq", None) if type(value).__name__.endswith("Index") else None
    return [type(value), dtypes, frequency]


def _make(name: Any, parts: Any) -> Any:
    import jax

    form = _FORMS[expect(name, str)]
    held = [
        v for part in expect(parts, dict).values() for v in (part if type(part) is list else [part])
    ]
    if any(isinstance(value, (jax.ShapeDtypeStruct, _Abstract)) for value in held):
        return _Abstract(parts)
    return form.make(importlib.import_module("pandas"), **parts)


class _Abstract(dict[str, Any]):
    """The parts of a value whose arrays were not read, as with `arrays="abstract"`."""


CODECS = (LeafCodec("pandas", _handles, _split, _make, is_rehearsed=False),)
