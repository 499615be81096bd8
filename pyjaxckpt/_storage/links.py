"""Symbolic links are followed to read a regular file. These checks refuse other uses of one."""

import errno
import os

_SYSTEM_FOLDERS = ("/dev/", "/proc/")  # where /dev/stdin and a shell's <(...) are links to pipes


def is_link(path: str) -> bool:
    return os.path.islink(path) and not path.startswith(_SYSTEM_FOLDERS)


def refuse_special_file(path: str) -> OSError:
    problem = "it is a pipe or a device, or a link to one, where a file should be. Remove it"
    return OSError(errno.EINVAL, problem, path)


def check_way_to(path: str, root: str) -> None:
    """Refuse to change an entry beneath the folder that the caller named, if a link is between."""
    folder = os.path.dirname(path)
    while len(folder) > len(root.rstrip(os.sep)) and folder != os.path.dirname(folder):
        if os.path.islink(folder):
            problem = (
                "it is a symbolic link, and nothing is written or deleted through one. Give the"
                " path that it leads to"
            )
            raise PermissionError(errno.EPERM, problem, folder)
        folder = os.path.dirname(folder)


def target_to_write(path: str) -> str:
    """Where a path that the caller named leads. A link stays a link, if it is to such a file."""
    target = os.path.realpath(path)
    folder = os.path.realpath(os.path.dirname(path))
    suffixes = {".jaxckpt", os.path.splitext(path)[1]} - {""}
    is_alike = (
        target.startswith(os.path.join(folder, "")) or os.path.splitext(target)[1] in suffixes
    )
    if is_link(path) and not is_alike:
        problem = (
            f"it is a symbolic link to {target}, which is another kind of file. Remove the link, or"
            " give the path that it leads to"
        )
        raise PermissionError(errno.EPERM, problem, path)
    return target
