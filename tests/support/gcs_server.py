"""A strict imitation of the JSON API of Google Cloud Storage, with one bucket named `bucket`."""

import gzip
import itertools
import json
import re
import threading
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from werkzeug.wrappers import Response

from .faulty_server import FaultyServer

# Set these before gcsfs is imported. It would otherwise ask the cloud's metadata server where it
# runs, and use a gRPC client that ignores the endpoint.
ENVIRONMENT = {
    "GCSFS_NO_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "no_proxy": "127.0.0.1",
}
_GRAIN = 256 << 10  # every piece of an upload but the last is a multiple of this


class Stored(NamedTuple):
    data: bytes
    generation: int
    updated: str
    is_gzipped: bool


def _json(body, status=200, headers=None):
    return Response(json.dumps(body), status, headers, mimetype="application/json")


class GcsServer(FaultyServer):
    def __init__(self):
        self.objects, self.uploads, self._must_be_new = {}, {}, set()
        self.folders = None  # a set makes the bucket hierarchical: folders outlive their objects
        self.page_size = 3
        self.most_per_request = None  # the real server may also keep only a part of a piece
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        super().__init__()
        self.options = {"token": "anon", "endpoint_url": self.endpoint, "project": "none"}

    def put(self, key, data, is_gzipped=False):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.objects[key] = Stored(bytes(data), next(self._numbers), now, is_gzipped)
        if self.folders is not None:
            self.folders.update(key[: slash.end()] for slash in re.finditer("/", key))
        return self._describe(key)

    def refusal(self, status):
        return _json({"error": {"code": status, "message": "refused by the test"}}, status)

    def is_commit(self, request):
        return bool(re.search(r"/\d+$", request.headers.get("Content-Range", "")))

    def answer(self, request):
        request.get_data()
        path = urlsplit(request.environ["RAW_URI"]).path  # in which a key's slashes are escaped
        route = re.fullmatch(r"(/upload|/download)?/storage/v1/b/bucket/o/?(.*)", path)
        with self._lock:
            if route is None:
                return self.refusal(404)
            if route[1] == "/upload":
                return self._upload(request)
            if not route[2]:
                return self._list(request.args)
            key, _, copy = map(unquote, route[2].partition("/rewriteTo/b/bucket/o/"))
            if key not in self.objects:
                return self.refusal(404)
            if copy and "rewriteToken" not in request.args:
                return _json({"done": False, "rewriteToken": "more"})
            if copy:
                return _json({"done": True, "resource": self.put(copy, self.objects[key].data)})
            if request.method == "DELETE":
                del self.objects[key]
                return Response(status=204)
            if request.args.get("alt") == "media":
                return self._download(self.objects[key], request.range)
            return _json(self._describe(key))

    def _describe(self, key):
        stored = self.objects[key]
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": key,
            "size": str(len(stored.data)),
            "generation": str(stored.generation),
            "updated": stored.updated,
        } | ({"contentEncoding": "gzip"} if stored.is_gzipped else {})

    def _download(self, stored, wanted):
        if stored.is_gzipped:
            return Response(gzip.decompress(stored.data))
        if wanted is None:
            return Response(stored.data)
        start, stop = wanted.ranges[0]
        if start >= len(stored.data):
            return Response("<Error><Code>InvalidRange</Code></Error>", 416)
        return Response(stored.data[start:stop], 206)

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "\0")
        found = {
            prefix + "".join(key.removeprefix(prefix).partition(delimiter)[:2])
            for key in [*self.objects, *(self.folders or set()) - {prefix}]
            if key.startswith(prefix)
        }
        rest = sorted(name for name in found if name > query.get("pageToken", ""))
        page = rest[: min(self.page_size, int(query.get("maxResults", 1000)))]
        folders = [name for name in page if name.endswith("/") and name != prefix]
        items = [self._describe(name) for name in page if name not in folders]
        body = {"items": items, "prefixes": folders, "nextPageToken": rest != page and page[-1]}
        return _json({"kind": "storage#objects"} | {k: v for k, v in body.items() if v})

    def _upload(self, request):
        if "upload_id" in request.args:
            return self._continue_upload(request, request.args["upload_id"])
        assert request.args["uploadType"] == "resumable"
        number, key = str(next(self._numbers)), request.json["name"]
        if request.args.get("ifGenerationMatch") == "0":
            self._must_be_new.add(number)
        self.uploads[number] = (key, bytearray())
        address = f"{request.base_url}?name={quote(key)}&upload_id={number}"
        return _json({}, headers={"Location": address})

    def _continue_upload(self, request, number):
        if number not in self.uploads:
            return self.refusal(404)
        if request.method == "DELETE":
            del self.uploads[number]
            return Response(status=499)
        key, held = self.uploads[number]
        if held is None:  # it is finished, and says so again
            return _json(self._describe(key))
        start, last, total = re.fullmatch(
            r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)", request.headers["Content-Range"]
        ).groups()
        if start is not None:
            is_ragged = total == "*" and len(request.data) % _GRAIN
            is_mislabelled = int(last) + 1 - int(start) != len(request.data)
            if int(start) > len(held) or is_ragged or is_mislabelled:
                return self.refusal(400)
            held += request.data[len(held) - int(start) :][: self.most_per_request]
        if total == "*" or len(held) < int(total):
            return Response(status=308, headers={"Range": f"bytes=0-{len(held) - 1}"})
        if number in self._must_be_new and key in self.objects:
            del self.uploads[number]
            return self.refusal(412)
        self.uploads[number] = (key, None)
        return _json(self.put(key, held))
