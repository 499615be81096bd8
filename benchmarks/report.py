"""Results as Markdown tables and a chart."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .contenders import COMPRESSED, FLOOR, MAPPED, OURS, PEERS
from .workloads import GPT2, LARGE, SMALL, SMOL

_STRUCTURE_TARGETS = (
    ("Manager.save holds", "cloudpickle.dumps", 1.5, 0.5),
    ("load", "pickle.loads", 1.0, 0.5),
    ("load_into", "tree_deserialise_leaves", 1.0, 0.5),
)
_LISTS = {
    "background": (f"Background save of {LARGE}", "seconds"),
    "loop": ("A loop during one background save of the NNX state", "milliseconds"),
    "weights": ("Weights as data", "measured"),
    "incremental": ("Incremental steps", "ratio"),
    "programs": ("Programs", "ratio"),
    "fingerprints": ("Fingerprints", "measured"),
}


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    header = list(header)
    cells = ([f"{c:.3f}" if isinstance(c, float) else str(c) for c in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _by_rows(title: str, records: dict[str, dict[str, float]]) -> str:
    columns = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = ([name, *(record.get(c, "") for c in columns)] for name, record in records.items())
    return _table([title, *columns], rows)


def _targets(results: dict[str, Any]) -> Iterable[tuple[str, float, float, float]]:
    """What was measured, with the most that is allowed and the aim."""
    speed = results.get("speed", {})

    def ratio(work: str, who: str, what: str, peers: Iterable[str] = PEERS) -> float:
        return speed[work][who][what] / min(speed[work][peer][what] for peer in peers)

    for work in (LARGE, SMOL) if speed else ():
        yield (
            f"Load {work}, verified",
            ratio(work, OURS, "load"),
            0.7 if work == LARGE else 1.0,
            0.45,
        )
        yield f"Load {work}, mmap, verified", ratio(work, MAPPED, "load"), 0.35, 0.15
        yield f"Save {work}, atomic and durable", ratio(work, OURS, "save"), 1.0, 0.85
    if speed:
        busy = ratio(LARGE, OURS, "processor time to save", [FLOOR])
        yield f"Processor time to save {LARGE}, to raw I/O", busy, 1.3, 0.7
        yield f"Load {LARGE} from the disk", ratio(LARGE, OURS, "cold load"), 1.3, 0.9
    for library, times in results.get("structure", {}).items():
        for ours, peer, most, aim in _STRUCTURE_TARGETS:
            yield f"{library} state: {ours}, to {peer}", times[ours] / times[peer], most, aim
        first = times["new process, load"] / times["new process, pickle"]
        yield f"{library} state: import and load in a new process, to pickle", first, 1.0, 0.9
    for what in ("save", "load") if speed else ():
        yield f"{what.title()} {SMALL}", ratio(SMALL, OURS, what), 1.0, 0.5
        for work in (SMOL, GPT2):
            against_orbax = ratio(work, COMPRESSED, what, ["Orbax"])
            yield f"Compressed {what} of {work}, to Orbax", against_orbax, 1.0, 0.5
    for work, most, aim in ((SMOL, 0.68, 0.667), (GPT2, 0.79, 0.775)) if speed else ():
        yield f"Compressed size of {work}, to payload", speed[work][COMPRESSED]["size"], most, aim
    if "memory" in results:
        yield "Peak memory of a load, to payload", results["memory"][OURS]["load"], 1.15, 1.05
        yield "Extra memory of a save, to payload", results["memory"][OURS]["save"], 0.15, 0.125
    if times := results.get("background"):
        held = times["save_async call"] / times["blocking save"]
        yield "`save_async` call, to a blocking save", held, 0.1, 0.1


def markdown(results: dict[str, Any]) -> str:
    rows = (
        (
            name,
            value,
            str(most),
            str(aim),
            "aim met" if value <= aim else "met" if value <= most else "**missed**",
        )
        for name, value, most, aim in _targets(results)
    )
    tables = [
        _table(["Ratio, to the fastest peer unless stated", "Measured", "Limit", "Aim", ""], rows)
    ]
    for part in ("speed", "accelerator"):
        tables += [_by_rows(work, records) for work, records in results.get(part, {}).items()]
    if "memory" in results:
        tables.append(_by_rows("Peak memory, to a payload of 512 MiB", results["memory"]))
    if "scaling" in results:
        tables.append(_by_rows("Scaling", results["scaling"]))
    if "growth" in results:
        tables.append(_by_rows("Bytes read, and ten times the size", results["growth"]))
    if "structure" in results:
        tables.append(_by_rows("A training state, in milliseconds", results["structure"]))
    tables += [_table(_LISTS[part], results[part].items()) for part in _LISTS if part in results]
    return "\n\n".join(tables)


def chart(speed: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.5), layout="constrained")
    works = (LARGE, SMOL, SMALL)
    for what, row in zip(("load", "save"), figure.subplots(2, len(works))):
        for work, axes in zip(works, row):
            names = [n for n in speed[work] if n != COMPRESSED and (n != MAPPED or what == "load")]
            times = [speed[work][name][what] for name in names]
            colours = [
                "#1f6feb" if OURS in n else "#d0d7de" if n == FLOOR else "#8c959f" for n in names
            ]
            limit = (
                min(max(times), 2.5 * sorted(times)[-2]) * 1.25
            )  # one outlier must not flatten the rest
            bars = axes.barh(names, [min(time, limit * 0.8) for time in times], color=colours)
            labels = [f"{time:.3g}" + (" (cut)" if time > limit * 0.801 else "") for time in times]
            axes.bar_label(bars, labels, padding=2, fontsize=8)
            axes.set(title=f"{what.title()}: {work} (s)", xlim=(0, limit), xticks=[])
            axes.invert_yaxis()
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
