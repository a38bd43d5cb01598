"""Loopback servers, and settings that keep every client away from the real services."""

import os
import ssl
from contextlib import closing

import pytest

from dmrun.datasets.remote import download
from tests.support import loopback_servers
from tests.support.loopback_network import enter_loopback_namespace, guard_sockets

CLIENT_VARIABLE_PREFIXES = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "OPENML_", "DMRUN_OFFLINE")


@pytest.fixture(autouse=True)
def isolate_clients(monkeypatch, tmp_path):
    """Confine the test to loopback, with an empty home directory and no credentials."""
    for name in list(os.environ):
        if name.startswith(CLIENT_VARIABLE_PREFIXES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    with enter_loopback_namespace(), guard_sockets() as blocked_hosts:
        yield
    assert blocked_hosts == []


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache" / "dmrun" / "downloads"


@pytest.fixture(scope="session")
def tls_settings(tmp_path_factory):
    """A server's TLS context, and the file of the new authority that signed its certificate."""
    import trustme

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(loopback_servers.LOOPBACK_IP).configure_cert(context)
    authority_path = tmp_path_factory.mktemp("tls") / "authority.pem"
    authority.cert_pem.write_to_path(authority_path)
    return context, str(authority_path)


@pytest.fixture
def https_server(tls_settings, monkeypatch):
    context, authority_path = tls_settings
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority_path)
    with closing(loopback_servers.WebService(context)) as server:
        yield server


@pytest.fixture
def http_server():
    with closing(loopback_servers.WebService()) as server:
        yield server


@pytest.fixture(scope="session")
def aws_model_loader():
    from botocore.loaders import create_loader

    return create_loader()


@pytest.fixture
def s3_server(monkeypatch, aws_model_loader):
    # Each botocore session would otherwise parse the same JSON models again.
    monkeypatch.setattr("botocore.session.create_loader", lambda path: aws_model_loader)
    with closing(loopback_servers.S3Service()) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def gs_server(monkeypatch):
    with closing(loopback_servers.GcsService()) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def openml_server(monkeypatch):
    import openml

    with closing(loopback_servers.OpenMLService()) as server:
        monkeypatch.setattr(openml.config, "server", f"{server.url}/api/v1/xml")
        yield server


@pytest.fixture(params=["https", "s3", "gs"])
def file_server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(params=["s3", "gs"])
def bucket_server(request):
    return request.getfixturevalue(f"{request.param}_server")
