"""Builds the site from the repository's own files, so that no page is kept twice.

The site has the layout of the repository, so a relative link works in both. It holds the pages
under docs/, the README, and every file that those link to. A source file or a folder is shown as a
page of its own.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
IMAGES = {".png", ".svg"}
# Code comes first, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|\]\((?!\w+:)(?P<target>[^)#\s]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if not file.is_documentation_page())
    pending = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    seen: set[Path] = set()
    while pending:
        path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        name = site_path(path).relative_to(ROOT).as_posix()
        if path.suffix in IMAGES:
            site.append(File.generated(config, name, abs_src_path=str(path)))
            continue
        text, targets = with_site_links(path) if path.suffix == ".md" else (listing(path), [])
        site.append(File.generated(config, name, content=text))
        pending.extend(targets)
    return site


def site_path(path: Path) -> Path:
    return path if path.suffix in {".md", *IMAGES} else path.with_name(f"{path.name}.md")


def with_site_links(page: Path) -> tuple[str, list[Path]]:
    """The text of a page with its links leading into the site, and the files that they name."""
    targets = []

    def relink(match: re.Match[str]) -> str:
        if match["target"] is None:
            return match[0]
        target = (page.parent / match["target"]).resolve()
        if not target.exists():  # MkDocs reports it
            return match[0]
        targets.append(target)
        return f"]({Path(os.path.relpath(site_path(target), page.parent)).as_posix()}"

    return CODE_OR_LINK.sub(relink, page.read_text("utf-8")), targets


def listing(path: Path) -> str:
    """A page that shows a source file, or the names in a folder."""
    if path.is_dir():
        names = (entry.name for entry in path.iterdir() if entry.name != "__pycache__")
        text = "\n".join(sorted(names))
    else:
        text = path.read_text("utf-8")
    language = {".py": "python", ".mjs": "javascript", ".json": "json"}.get(path.suffix, "text")
    front_matter = "---\nsearch:\n  exclude: true\n---\n"
    return f"{front_matter}# `{path.relative_to(ROOT)}`\n\n`````{language}\n{text}\n`````\n"
