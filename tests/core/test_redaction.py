"""No password or token of a URI appears in a message, an exception or an output file."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import OTTERS, crop_photo, run_cli

import distjig
from distjig.core.redaction import redact_text
from distjig.each.job_inputs import find_inputs
from distjig.storage.paths import escape_invalid_utf8, resolve_path

SECRET = "s3cr3t"


class ForbiddenHandler(BaseHTTPRequestHandler):
    def reject_request(self):
        self.send_response(403)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_PUT = reject_request


@pytest.fixture(scope="module")
def azure_uri():
    """A URI with a SAS token, on a loopback server that denies every request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        yield f"abfs://account@{host}/container/bag?enable_tls=false&sv=1&sig={SECRET}%2B"
        server.shutdown()


def format_chain(error):
    return "" if error is None else f"{error} {error!r} {format_chain(error.__context__)}"


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://bucket/run@2/out", "s3://bucket/run@2/out"),
        ("s3://bucket/12:30@2/out", "s3://bucket/12:30@2/out"),
        ("hdfs://host:8020/run@2/out", "hdfs://host:8020/run@2/out"),
        ("s3://key:secret@bucket/run@2?region=x", "s3://bucket/run@2"),
        ("s3://key:12/se?c@ret@bucket/out", "s3://bucket/out"),
        ("https://token@host/out", "https://host/out"),
        ("abfs://account:key@container/out", "abfs://container/out"),
        ("abfss://container@host/my out?sv=1&sig=a@b", "abfss://container@host/my out"),
    ],
)
def test_only_credentials_and_query_are_removed(uri, expected):
    assert escape_invalid_utf8(uri) == expected
    assert redact_text(f"Cannot read '{uri}': no.") == f"Cannot read '{expected}': no."


def test_a_local_name_is_unchanged():
    assert escape_invalid_utf8("http:/host/a:b@c?id=1.png") == "http:/host/a:b@c?id=1.png"


@pytest.mark.parametrize(
    "operation",
    [
        distjig.load,
        distjig.mix,
        distjig.write_report,
        lambda uri: distjig.mix(crop_photo(OTTERS, 2, 2), uri),
        lambda uri: distjig.score(uri, uri),
        lambda uri: distjig.solve(uri, pins=uri),
        lambda uri: distjig.solve(uri, model=uri),
        lambda uri: distjig.load(uri.replace("abfs", "unknown")),
        lambda uri: distjig.load(uri.replace("sig=", "sig= ")),
        lambda uri: resolve_path(uri).read_bytes(),
        lambda uri: resolve_path(uri).write_atomically(b""),
    ],
)
def test_no_exception_in_the_chain_contains_the_token(azure_uri, operation):
    with pytest.raises((distjig.DistjigError, OSError)) as raised:
        operation(azure_uri)
    assert "127.0.0.1" in str(raised.value)
    assert SECRET not in format_chain(raised.value)


def test_a_usage_error_does_not_contain_the_token(azure_uri):
    stderr = run_cli("report", "out", azure_uri).stderr
    assert "container/bag" in stderr
    assert SECRET not in stderr


def test_no_output_file_contains_the_token(tmp_path):
    uris = [f"{(tmp_path / name).as_uri()}?sig={SECRET}" for name in "ab"]
    for uri in uris:
        distjig.mix(crop_photo(OTTERS, 2, 2), uri)
    solution = distjig.solve(uris, tmp_path / "out")
    distjig.write_report(tmp_path / "out")
    assert solution.bag.source == f"{(tmp_path / 'a').as_uri()} and 1 more"
    assert not [path for path in tmp_path.glob("out/*") if SECRET.encode() in path.read_bytes()]


def test_each_derives_no_output_name_from_a_token(tmp_path):
    uri = "abfs://container@account.dfs.core.windows.net/bag?sig=secret.value/more"
    assert list(find_inputs([uri], tmp_path)) == ["bag"]
