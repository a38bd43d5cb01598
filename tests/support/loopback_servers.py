"""Loopback servers that follow the documented responses of a web server, S3, GCS and OpenML."""

import base64
import hashlib
import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

LOOPBACK_IP = "127.0.0.1"
LISTING_PAGE_SIZE = 3
POLL_SECONDS = 0.005


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    status: int = 0


@dataclass
class Response:
    """A response. ``framing`` is "length", "chunked" or "close"."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    framing: str = "length"
    sent_byte_count: int | None = None


def truncate_response(response):
    """Return `response`, with a connection that closes after half of the body."""
    return replace(response, sent_byte_count=len(response.body) // 2)


def corrupt_response(response):
    """Return `response`, with other bytes of the same length and the same headers."""
    return replace(response, body=response.body.replace(b"1", b"2"))


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        request = Request(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers)
        response = self.server.service.handle_request(request)
        self.send_response_only(response.status)
        headers = {"Date": self.date_time_string(), "Connection": "close"}
        body = response.body[: response.sent_byte_count]
        if response.framing == "length":
            headers["Content-Length"] = len(response.body)
        elif response.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            last_chunk = b"0\r\n\r\n" if response.sent_byte_count is None else b""
            body = b"%x\r\n%b\r\n%b" % (len(body), body, last_chunk)
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class LoopbackService:
    """A server in a thread. ``files`` is its content, and ``requests`` its log.

    ``faults`` maps a part of a path to a function from the normal response to the one to send.
    """

    def __init__(self, tls_context=None):
        self.files = {}
        self.faults = {}
        self.requests = []
        self._server = ThreadingHTTPServer((LOOPBACK_IP, 0), _Handler)
        self._server.service = self
        self._server.handle_error = lambda *arguments: None  # A client may disconnect early.
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        scheme = "https" if tls_context else "http"
        self.url = f"{scheme}://{LOOPBACK_IP}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[POLL_SECONDS]).start()

    def close(self):
        """Stop the server, so that connections are refused."""
        self._server.shutdown()
        self._server.server_close()

    def handle_request(self, request):
        response = self.build_response(request)
        for path_part, apply_fault in self.faults.items():
            if path_part in request.path:
                response = apply_fault(response)
        request.status = response.status
        self.requests.append(request)
        return response

    def build_response(self, request):
        raise NotImplementedError

    def list_statuses(self, path_part=""):
        """Return the status of each response to a path that contains `path_part`."""
        return [request.status for request in self.requests if path_part in request.path]

    def _build_file_response(self, request, content):
        headers = {"ETag": f'"{compute_md5(content)}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(304, headers=headers)
        return Response(200, content, headers)

    def _list_page(self, prefix, delimiter, page_token):
        """Return one page of keys, and the token of the next page or None."""
        keys = [
            key
            for key in sorted(self.files)
            if key.startswith(prefix) and not (delimiter and delimiter in key.removeprefix(prefix))
        ]
        start = int(page_token or 0)
        end = start + LISTING_PAGE_SIZE
        return keys[start:end], str(end) if end < len(keys) else None


class WebService(LoopbackService):
    """Static files with ETags."""

    def build_response(self, request):
        content = self.files.get(request.path.removeprefix("/"))
        if content is None:
            return Response(404, b"<html>Not Found</html>")
        return self._build_file_response(request, content)

    def get_file_url(self, key):
        return f"{self.url}/{key}"


def build_s3_error(status, code, headers=None):
    """Return an error in the format of S3's REST API."""
    body = f'<?xml version="1.0"?><Error><Code>{code}</Code><Message>{code}</Message></Error>'
    return Response(status, body.encode(), {"Content-Type": "application/xml", **(headers or {})})


class S3Service(LoopbackService):
    """GetObject and ListObjectsV2 on the bucket ``data``, with path-style addresses."""

    access_key = None
    region = "us-east-1"

    def build_response(self, request):
        bucket, _, key = request.path.removeprefix("/").partition("/")
        authorization = request.headers.get("Authorization", "")
        if bucket != "data":
            return build_s3_error(404, "NoSuchBucket")
        if authorization and f"/{self.region}/s3/" not in authorization:
            return build_s3_error(301, "PermanentRedirect", {"x-amz-bucket-region": self.region})
        if self.access_key and f"Credential={self.access_key}/" not in authorization:
            return build_s3_error(403, "InvalidAccessKeyId" if authorization else "AccessDenied")
        if not key:
            return self._build_listing(request.query)
        if key not in self.files:
            return build_s3_error(404, "NoSuchKey")
        response = self._build_file_response(request, self.files[key])
        if request.headers.get("x-amz-checksum-mode") == "ENABLED" and response.status == 200:
            checksum = hashlib.sha256(response.body).digest()
            response.headers["x-amz-checksum-sha256"] = base64.b64encode(checksum).decode()
        return response

    def get_file_url(self, key):
        return f"s3://data/{key}"

    def _build_listing(self, query):
        keys, token = self._list_page(
            query.get("prefix", ""), query.get("delimiter"), query.get("continuation-token")
        )
        elements = [f"<IsTruncated>{json.dumps(bool(token))}</IsTruncated>"]
        elements += ["<EncodingType>url</EncodingType>"]
        elements += [f"<Contents><Key>{quote(key)}</Key></Contents>" for key in keys]
        if token:
            elements.append(f"<NextContinuationToken>{token}</NextContinuationToken>")
        return Response(200, f"<ListBucketResult>{''.join(elements)}</ListBucketResult>".encode())


def build_json_response(content, status=200):
    return Response(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


def build_gcs_error(status):
    """Return an error in the format of the JSON API of Google Cloud Storage."""
    return build_json_response({"error": {"code": status, "message": "error"}}, status)


class GcsService(LoopbackService):
    """The JSON API's ``objects.get`` and ``objects.list`` on the bucket ``data``, and OAuth."""

    access_token = None

    def build_response(self, request):
        if request.path == "/token":
            return build_json_response({"access_token": self.access_token, "expires_in": 3600})
        if self.access_token and request.headers["Authorization"] != f"Bearer {self.access_token}":
            return build_gcs_error(401)
        _, is_bucket_known, key = request.path.partition("/storage/v1/b/data/o")
        key = key.removeprefix("/")
        if is_bucket_known and not key:
            keys, token = self._list_page(
                request.query.get("prefix", ""),
                request.query.get("delimiter"),
                request.query.get("pageToken"),
            )
            next_page = {"nextPageToken": token} if token else {}
            return build_json_response(
                {"items": list(map(self._describe_object, keys)), **next_page}
            )
        if key not in self.files:
            return build_gcs_error(404)
        metadata = self._describe_object(key)
        if request.query.get("alt") != "media":
            return build_json_response(metadata)
        import google_crc32c

        checksum = base64.b64encode(google_crc32c.Checksum(self.files[key]).digest()).decode()
        headers = {
            "x-goog-hash": f"crc32c={checksum}, md5={metadata['md5Hash']}",
            "x-goog-generation": metadata["generation"],
        }
        return Response(200, self.files[key], headers)

    def get_file_url(self, key):
        return f"gs://data/{key}"

    def _describe_object(self, key):
        digest = hashlib.md5(self.files[key]).digest()
        return {
            "bucket": "data",
            "name": key,
            "size": str(len(self.files[key])),
            "generation": str(int.from_bytes(digest[:6])),
            "md5Hash": base64.b64encode(digest).decode(),
        }


def build_openml_xml(root_name, content, status=200):
    text = f'<oml:{root_name} xmlns:oml="http://openml.org/openml">{content}</oml:{root_name}>'
    return Response(status, text.encode(), {"Content-Type": "text/xml; charset=utf-8"})


def format_openml_elements(**values):
    """Format an element for each value, or for each item of a list."""
    return "".join(
        f"<oml:{name}>{escape(str(item))}</oml:{name}>"
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
    )


def build_openml_error(code, message):
    """Return an error of OpenML's API, whose HTTP status is always 412."""
    return build_openml_xml("error", format_openml_elements(code=code, message=message), 412)


def format_openml_splits(test_folds):
    """Return the splits file for `test_folds`, of shape (n_repeats, n_samples)."""
    lines = ["@relation splits", "", "@attribute type {TRAIN,TEST}"]
    lines += [f"@attribute {name} numeric" for name in ("rowid", "repeat", "fold")]
    lines += ["", "@data"]
    for repeat, row_folds in enumerate(test_folds):
        for fold in range(max(row_folds) + 1):
            lines += sorted(
                f"{'TEST' if row_fold == fold else 'TRAIN'},{row_index},{repeat},{fold}"
                for row_index, row_fold in enumerate(row_folds)
            )
    return "\n".join([*lines, ""]).encode()


class OpenMLService(LoopbackService):
    """The XML API's task, data and feature descriptions, and the files that they link to."""

    def add_task(self, task_id, arff_content, test_folds, task_type=None, **dataset_fields):
        """Publish a task whose target is ``outcome``, on a dataset with the id `task_id`."""
        type_id, type_name = task_type or (1, "Supervised Classification")
        is_holdout = min(test_folds[0]) < 0
        parameters = {
            "number_repeats": len(test_folds),
            "number_folds": "" if is_holdout else max(test_folds[0]) + 1,
        }
        splits_path = f"/api_splits/get/{task_id}/Task_{task_id}_splits.arff"
        procedure = format_openml_elements(
            id=1,
            type="holdout" if is_holdout else "crossvalidation",
            data_splits_url=self.url + splits_path,
        )
        for name, value in parameters.items():
            procedure += f'<oml:parameter name="{name}">{value}</oml:parameter>'
        source = format_openml_elements(data_set_id=task_id, target_feature="outcome")
        task = (
            f"{format_openml_elements(task_id=task_id, task_type_id=type_id, task_type=type_name)}"
            f'<oml:input name="source_data"><oml:data_set>{source}</oml:data_set></oml:input>'
            '<oml:input name="estimation_procedure">'
            f"<oml:estimation_procedure>{procedure}</oml:estimation_procedure></oml:input>"
        )
        data_path = f"/data/v1/download/{task_id}/data.arff"
        default_fields = {
            "id": task_id,
            "name": "clinic",
            "version": 1,
            "format": "ARFF",
            "url": self.url + data_path,
            "status": "active",
            "md5_checksum": compute_md5(arff_content),
        }
        dataset = format_openml_elements(**default_fields | dataset_fields)
        feature = format_openml_elements(
            index=0, name="outcome", data_type="nominal", nominal_value=["ill", "well"]
        )
        self.files |= {
            f"/api/v1/xml/task/{task_id}": build_openml_xml("task", task),
            f"/api/v1/xml/data/{task_id}": build_openml_xml("data_set_description", dataset),
            f"/api/v1/xml/data/features/{task_id}": build_openml_xml(
                "data_features", f"<oml:feature>{feature}</oml:feature>"
            ),
            # OpenML redirects a download to the host that stores the file.
            data_path: Response(302, headers={"Location": f"/storage/{task_id}.arff"}),
            f"/storage/{task_id}.arff": Response(200, arff_content, framing="close"),
            splits_path: Response(200, format_openml_splits(test_folds), framing="close"),
        }

    def build_response(self, request):
        return self.files.get(request.path) or build_openml_error(151, "Unknown task")
