"""URLs as they may be shown: without their passwords, tokens and signatures."""

import re

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<rest>(?:(?!::\w+://).)*)", re.S)
_URL_IN_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S*[^\s'\"),.:]")
_WEB = ("http", "https")
# A password may hold any character that was not escaped, so it ends at the last `@` of the path.
_PASSWORD = re.compile(r"^([^/:]*):(?!\d*/)[^@]*(?:@[^?#]*)?@")
_BARE_PASSWORD = re.compile(r"(?<=/)([^\s/:'\"]+):[^\s/'\"]+@")  # once a driver has cut the scheme
_SECRET_PARAMETER = re.compile(
    r"([?&;][\w.-]*(?:sig|token|pass|secret|key|credential|auth)[\w.-]*=)[^&\s'\"]*", re.I
)


def shown(url: str) -> str:
    """A URL, or a chain of them, without its secrets. A local path is given back as it is."""
    return _URL.sub(_without_secrets, url)


def scrubbed(text: str) -> str:
    """Another library's message, without the secrets of any URL or query in it."""
    text = _BARE_PASSWORD.sub(r"\1:***@", _URL_IN_TEXT.sub(lambda url: shown(url[0]), text))
    return _SECRET_PARAMETER.sub(r"\1***", text)


def _without_secrets(url: re.Match[str]) -> str:
    rest = _PASSWORD.sub(r"\1:***@", url["rest"])
    if url["scheme"].lower() in _WEB:
        # Any part of a query may be a signature, and a user's name alone is often a token.
        rest = re.sub(r"^[^/:@]*@", "***@", re.split("[?#]", rest)[0])
    return url["scheme"] + "://" + _SECRET_PARAMETER.sub(r"\1***", rest)
