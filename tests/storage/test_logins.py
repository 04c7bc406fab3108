"""Credentials that expire, are renewed, or cannot be got for a moment."""

import json
import os

import pytest
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError

import tfrecord_stream as tfs
from tests.data import frame
from tests.storage.helpers import PAYLOADS, raw
from tests.storage.servers import Reply, Server

DATA = b"".join(map(frame, PAYLOADS))
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def keyless(bucket, monkeypatch):
    """The options of a bucket whose keys are still to be found."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    return {"endpoint_url": bucket.endpoint}


@pytest.fixture(params=["variables", "file"])
def use_key(request, keyless, tmp_path, monkeypatch):
    def use(key):
        if request.param == "variables":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        else:
            text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = made-up\n"
            (tmp_path / "keys").write_text(text)

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    return use


def test_a_new_stream_uses_keys_that_were_mended(bucket, keyless, use_key):
    url, bucket.only_key = bucket.put("a", DATA), "renewed"
    use_key("old")
    with pytest.raises(PermissionError):
        raw(url, storage_options=keyless)
    use_key("renewed")
    assert raw(url, storage_options=keyless) == PAYLOADS


def test_keys_that_are_renewed_during_a_read_or_a_write_are_used(bucket, keyless, use_key):
    use_key("old")
    dataset = tfs.IndexedDataset(bucket.put("a", DATA), "raw", storage_options=keyless)
    assert dataset[0] == PAYLOADS[0]
    with tfs.TFRecordWriter(f"{bucket.root}/b", storage_options=keyless) as writer:
        writer.write(b"new")
        bucket.only_key = "second"
        use_key("second")
    assert raw(f"{bucket.root}/b", storage_options=keyless) == [b"new"]
    bucket.only_key = "the-third"
    use_key("the-third")
    assert dataset[2] == PAYLOADS[2]


def test_an_expired_session_token_is_a_denial(bucket):
    stream = tfs.TFRecordStream(bucket.put("a", DATA), "raw", storage_options=bucket.options)
    bucket.forget()
    body = b"<Error><Code>ExpiredToken</Code><Message>The token has expired</Message></Error>"
    bucket.fault = lambda got: Reply(400, {}, body)
    with pytest.raises(PermissionError, match=r"token has expired.*Log in again"):
        list(stream)
    assert len(bucket.requests) == 1
    with pytest.raises(PermissionError, match="token has expired"):
        raw(f"{bucket.root}/a", storage_options=bucket.options)


SSO = "sso_start_url = http://127.0.0.1:9/start\nsso_region = us-east-1\n"
ROLE = "sso_account_id = 123456789012\nsso_role_name = reader\n"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", r"profile \(work\) could not be found"),
        (f"[profile work]\n{SSO}{ROLE}", "SSO"),
        (f"[profile work]\nsso_session = s\n{ROLE}[sso-session s]\n{SSO}", "SSO"),
    ],
    ids=["no profile", "older SSO", "SSO session"],
)
def test_a_missing_profile_or_login_is_no_network_failure(
    bucket, keyless, tmp_path, monkeypatch, config, cause
):
    url = bucket.put("a", DATA)
    (tmp_path / "config").write_text(config)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with pytest.raises(PermissionError, match=rf"access is denied \(.*{cause}.*Log in again"):
        raw(url, storage_options={**keyless, "profile": "work"})


class KeyService(Server):
    """What gives a container its keys."""

    def answer(self, handler):
        keys = {"AccessKeyId": "lent", "SecretAccessKey": "made-up", "Token": "made-up"}
        return 200, JSON, json.dumps({**keys, "Expiration": "2999-01-01T00:00:00Z"}).encode()


def test_a_failure_of_the_service_that_lends_keys_is_retried(bucket, keyless, monkeypatch):
    url, service, bucket.only_key = bucket.put("a", DATA), KeyService(), "lent"
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service.endpoint)
    service.fault = lambda got: 503 if len(service.requests) % 5 else None
    try:
        assert raw(url, storage_options=keyless) == PAYLOADS
        with tfs.TFRecordWriter(f"{bucket.root}/b", storage_options=keyless) as writer:
            writer.write(b"new")
        assert len(service.requests) == 10  # Reading and writing each have a client.
    finally:
        service.stop()


def test_a_client_that_found_no_keys_looks_again(bucket, keyless, monkeypatch):
    """As when a machine's own service fails, which leaves no trace in a variable or a file."""
    from aiobotocore.credentials import AioCredentialResolver, AioCredentials

    async def load(_):
        return found.pop(0)

    url, found = bucket.put("a", DATA), [None, AioCredentials("a", "b")]
    monkeypatch.setattr(AioCredentialResolver, "load_credentials", load)
    with pytest.raises(PermissionError, match=r"access is denied \(NoCredentialsError"):
        raw(url, storage_options=keyless)
    stream = tfs.TFRecordStream(url, "raw", storage_options=keyless)
    # In a job that has had keys, their absence is taken for a passing one.
    found += [None, None, AioCredentials("a", "b")]
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", "another")  # This asks for a new client.
    assert list(stream) == PAYLOADS and not found


class Login(Credentials):
    def __init__(self):
        super().__init__()
        self.outages, self.name = [], os.urandom(8).hex()

    def __repr__(self):
        return self.name

    def refresh(self, request):
        if self.outages:
            raise self.outages.pop()
        self.token = "made-up"

    def expire(self, *outages):
        self.token, self.outages = None, list(outages)


@pytest.mark.parametrize("outage", [RefreshError("503"), TransportError("no answer")], ids=repr)
def test_a_failed_renewal_of_a_google_token_is_retried(google_bucket, outage):
    options = {**google_bucket.options, "token": (login := Login())}
    stream = tfs.TFRecordStream(google_bucket.put("a", DATA), "raw", storage_options=options)
    login.expire(outage, outage)
    assert list(stream) == PAYLOADS and not login.outages
    with tfs.TFRecordWriter(f"{google_bucket.root}/b", storage_options=options) as writer:
        writer.write(b"new")
        login.expire(outage, outage)
    assert raw(f"{google_bucket.root}/b", storage_options=options) == [b"new"]


def test_a_renewal_that_keeps_failing_gives_its_cause(google_bucket):
    options = {**google_bucket.options, "token": (login := Login())}
    stream = tfs.TFRecordStream(google_bucket.put("a", DATA), "raw", storage_options=options)
    login.expire(*[RefreshError("invalid_grant")] * 99)
    with pytest.raises(PermissionError, match=r"logging in .* 4 attempts .*invalid_grant"):
        list(stream)


def test_a_token_that_gcs_rejects_once_is_tried_again(google_bucket):
    options = {**google_bucket.options, "token": Login()}
    stream = tfs.TFRecordStream(google_bucket.put("a", DATA), "raw", storage_options=options)
    google_bucket.fail_reads(Reply(401, JSON, b'{"error": {"message": "Invalid Credentials"}}'))
    assert list(stream) == PAYLOADS
