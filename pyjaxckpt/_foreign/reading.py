"""Read a file of any other format into a document, whose arrays are not read yet."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from msgspec import structs

from .._errors import FormatError
from .._format import layout
from .._format.manifest import Step
from .._io import recognition
from .._io.document import FLAT_FORMATS, Document, Loss
from .._io.text_form import read_text
from .._runtime.display import one_line
from .._storage.base import Place, Source
from . import detect, flax, further_names, npz, safetensors, shard_sets, trees
from .imported import Imported
from .options import ReadOptions
from .orbax import steps as orbax_steps
from .sources import OpenFiles


class _Found(NamedTuple):
    """What a path has turned out to be."""

    format: str
    places: list[Place]  # the file, index or directory, or else each shard of a folder
    source: Source | None  # of the first place, unless that is a directory


def read_document(place: Place, options: ReadOptions) -> Document | None:
    """None if there is nothing there, or nothing that is recognisably of another format."""
    files = OpenFiles(place)
    with ExitStack() as on_failure, refusing_deep_trees():
        on_failure.callback(files.close)
        try:
            found = _find(place, options.format, files)
        except FileNotFoundError:
            if options.format:
                raise
            return None
        if found.format == "jaxckpt":
            return None
        document = _document(found, options, files)
        on_failure.pop_all()
        return document


@contextmanager
def refusing_deep_trees() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise FormatError("its tree is nested too deeply.", "limit") from None


def _find(place: Place, given_format: str | None, files: OpenFiles) -> _Found:
    try:
        place, source = _open_file(place, files)
    except IsADirectoryError:
        form = given_format or detect.of_directory(place)
        if form in ("jaxckpt", "orbax"):
            return _Found(form, [place], None)
        if form not in ("safetensors", "flax"):
            raise
        places = shard_sets.model_in(place, form)
        source = files.open(places[0])
        _refuse_other_kind(source)
        return _Found(form, places, source)
    return _Found(given_format or detect.of_file(source), [place], source)


def _refuse_other_kind(source: Source) -> None:
    kind = detect.content_of(source)
    if kind and recognition.KINDS[kind].format is None:
        subject = f"its file {one_line(os.path.basename(source.name), 200)}"
        raise FormatError(recognition.advice(kind, source.name, subject), "magic")


def _open_file(place: Place, files: OpenFiles) -> tuple[Place, Source]:
    try:
        return place, files.open(place)
    except FileNotFoundError:
        # `save_arrays` writes shards and an index in the place of a large file.
        if place.name.endswith(safetensors.SUFFIX):
            index = place.sibling(os.path.basename(place.name) + shard_sets.INDEX_SUFFIX)
            with suppress(FileNotFoundError):
                return index, files.open(index)
        raise


def _document(found: _Found, options: ReadOptions, files: OpenFiles) -> Document:
    if found.format == "json":
        assert found.source is not None
        text = read_text(found.source.read_all())
        return Document(text.contents, text.graph, text.arrays, format="json", files=files)
    imported = _import(found, options, files)
    if found.format in FLAT_FORMATS:
        tree = {name: array.with_header(path=name) for name, array in imported.tree.items()}
        for alias, own in imported.names.aliases.items():
            if own in imported.tree:
                tree.setdefault(alias, tree[own])
    else:
        tree = trees.with_paths(imported.tree)
    contents, graph, arrays = trees.describe(tree, {**options.run_metadata, **imported.metadata})
    if options.step is not None:
        contents = structs.replace(contents, step=Step(options.step, dict(imported.metrics)))
    layout.check_contents(contents, [array.header for array in arrays])
    return Document(
        contents,
        graph,
        arrays,
        format=found.format,
        files=files,
        losses=[*imported.losses, *_hidden(options.run_metadata, imported.metadata)],
        names_by_value=imported.names.by_value,
    )


def _hidden(of_run: Mapping[str, Any], own: Mapping[str, Any]) -> list[Loss]:
    keys = [key for key in of_run if own.get(key, of_run[key]) != of_run[key]]
    return [Loss("the run's metadata where a step has another value", keys)] if keys else []


def _import(found: _Found, options: ReadOptions, files: OpenFiles) -> Imported:
    if found.format == "orbax" or found.source is None:
        return orbax_steps.read(found.places[0], files, options)
    if found.format == "npz":
        return npz.read(found.source, options)
    read_file = safetensors.read_file if found.format == "safetensors" else flax.read_file
    is_index = found.source.name.endswith(".json") or detect.content_of(found.source) == "json"
    if is_index:
        imported = shard_sets.read_index(found.places[0], found.source, files, read_file)
    elif len(found.places) > 1:
        imported = shard_sets.read_shards(found.places, files, read_file)
    else:
        losses = shard_sets.other_shards(found.places[0])
        imported = read_file(found.source)._replace(losses=losses)
    if found.format == "safetensors":
        metadata, names = further_names.split_metadata(imported.metadata)
        return imported._replace(metadata=metadata, names=names)
    if is_index or len(found.places) > 1:
        return imported._replace(tree=trees.nested(imported.tree, "/"))
    return imported
