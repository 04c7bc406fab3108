import itertools
import logging
import os

import pytest

from tests.storage.servers import BucketProxy, GcsProxy, WebServer

_buckets = itertools.count()


@pytest.fixture(scope="session")
def dummy_login():
    """No client may find real credentials, or look for them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="session")
def s3_server(dummy_login):
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    # The tests share one proxy, as each new endpoint costs a new client.
    proxy = BucketProxy(port, boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}"))
    yield proxy
    proxy.stop()
    server.stop()


@pytest.fixture(scope="session")
def gcs_server():
    from gcp_storage_emulator.server import create_server

    with create_server("127.0.0.1", 0, in_memory=True) as server:
        proxy = GcsProxy(server._api._httpd.server_port)
        yield proxy
        proxy.stop()


@pytest.fixture
def short_pauses(tune):
    tune(retry_pauses=(0, 0, 0))


@pytest.fixture
def web(tmp_path, short_pauses):
    server = WebServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def bucket(s3_server, short_pauses):
    s3_server.start_afresh(f"bucket-{next(_buckets)}")
    return s3_server


@pytest.fixture
def google_bucket(gcs_server, short_pauses):
    gcs_server.start_afresh(f"bucket-{next(_buckets)}")
    return gcs_server


@pytest.fixture(params=["bucket", "google_bucket"])
def any_bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["web", "bucket", "google_bucket"])
def store(request):
    return request.getfixturevalue(request.param)
