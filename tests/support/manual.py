"""The programs in a page of the manual."""

import re


def examples(text):
    """The page's code, in order, as it would run in one process.

    A block that starts with `# name.py` is written to that file, and `$ python name.py` runs it.
    """
    pattern = r"(<!-- needs:.*-->\n)?```python\n((?s:.*?))```|\n\$ python (\w+\.py)(?=\n)"
    steps = []
    for excuse, code, script in re.findall(pattern, text):
        file = re.match(r"# (\w+\.py)\n", code)
        if script:
            steps.append(f"import runpy; runpy.run_path({script!r}, run_name='__main__')")
        elif file and not excuse:
            steps.append(f"import pathlib; pathlib.Path({file[1]!r}).write_text({code!r})")
        elif not excuse:
            steps.append(code)
    return steps
