"""A stand-in for Azure's Blob service, with the one container "c"."""

import itertools
import re
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.storage.servers import Reply, Server


def refusal(status, code, message="No"):
    body = f"<Error><Code>{code}</Code><Message>{message}\nRequestId:1</Message></Error>"
    headers = {"x-ms-error-code": code, "Content-Type": "application/xml"}
    return Reply(status, headers, body.encode())


class BlobServer(Server):
    page_size = 1000
    # What the looks at a copy give, one each, before it succeeds.
    copy_states = ()

    def __init__(self):
        super().__init__()
        address = f"BlobEndpoint={self.endpoint}/account"
        self.options = {"connection_string": f"{address};SharedAccessSignature=sp=r&sig=made-up"}
        self.root, self.blobs, self.marks = "az://c", {}, {}
        self._versions, self._numbers, self._blocks, self._copies = {}, itertools.count(1), {}, {}

    def put(self, name, data):
        self.blobs[name] = data, f"0x{next(self._numbers)}"
        return f"{self.root}/{name}"

    def put_version(self, name, data):
        url = self.put(name, data)
        self._versions[self.blobs[name][1]] = self.blobs[name]
        return f"{url}?versionid={self.blobs[name][1]}"

    def remove(self, name):
        del self.blobs[name]

    def answer(self, handler):
        name, query = _name_and_query(handler.path)
        if name is None:
            return refusal(404, "ContainerNotFound")
        if query.get("comp") == "list":
            return self._page(query)
        if handler.command == "PUT":
            return self._store(name, query, handler)
        headers = self._copy_headers(name)
        blob = (
            self._versions.get(query["versionid"]) if "versionid" in query else self.blobs.get(name)
        )
        if not blob:
            return refusal(404, "BlobNotFound")
        if handler.command == "DELETE":
            self.remove(name)
            return Reply(202, {})
        data, tag = blob
        headers |= {"ETag": f'"{tag}"', "x-ms-blob-type": "BlockBlob", **self.marks.get(name, {})}
        if not (span := handler.headers["x-ms-range"]):
            return Reply(200, headers, data)
        first, last = map(int, re.findall(r"\d+", span))
        if not (part := data[first : last + 1]):
            return refusal(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return Reply(206, headers, part)

    def _store(self, name, query, handler):
        if source := handler.headers["x-ms-copy-source"]:
            self._copies[name] = _name_and_query(source)[0], list(self.copy_states)
            self.put(name, b"")
            return Reply(202, self._copy_headers(name))
        if query.get("comp") == "block":
            self._blocks[name, query["blockid"]] = handler.body
        elif query.get("comp") == "blocklist":
            listed = re.findall(r"<Latest>(.*?)</Latest>", handler.body.decode())
            self.put(name, b"".join(self._blocks[name, each] for each in listed))
        else:
            self.put(name, handler.body)
        return Reply(201, {})

    def _copy_headers(self, name):
        if name not in self._copies:
            return {}
        source, states = self._copies[name]
        if not states:
            del self._copies[name]
            self.put(name, self.blobs[source][0])  # It must still be there.
        return {"x-ms-copy-status": states.pop(0) if states else "success", "x-ms-copy-id": "1"}

    def _page(self, query):
        prefix, first = query.get("prefix", ""), int(query.get("marker") or 0)
        rests = (name[len(prefix) :] for name in list(self.blobs) if name.startswith(prefix))
        names = sorted({prefix + "".join(rest.partition("/")[:2]) for rest in rests})
        end = first + int(query.get("maxresults", self.page_size))
        entries = "".join(map(self._listed, names[first:end]))
        more = f"<NextMarker>{end if end < len(names) else ''}</NextMarker>"
        page = f'<EnumerationResults ContainerName="c"><Blobs>{entries}</Blobs>{more}'
        return Reply(
            200, {"Content-Type": "application/xml"}, f"{page}</EnumerationResults>".encode()
        )

    def _listed(self, name):
        if name.endswith("/") or not (blob := self.blobs.get(name)):
            return f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>"
        facts = f"<Etag>{blob[1]}</Etag><Content-Length>{len(blob[0])}</Content-Length>"
        facts += "<BlobType>BlockBlob</BlobType>"
        is_folder = "x-ms-meta-hdi_isfolder" in self.marks.get(name, {})
        marks = "<Metadata><hdi_isfolder>true</hdi_isfolder></Metadata>" * is_folder
        return f"<Blob><Name>{escape(name)}</Name><Properties>{facts}</Properties>{marks}</Blob>"


def _name_and_query(url):
    parts = urlsplit(url)
    container, _, name = unquote(parts.path).removeprefix("/account/").partition("/")
    return name if container == "c" else None, dict(parse_qsl(parts.query))
