"""The validation of S3 URIs, which makes no request."""

import pytest

from sensorimotor import InputError
from sensorimotor.store.s3 import check_uri


@pytest.mark.parametrize(
    "uri",
    [
        "s3://user:hunter2@bucket/results",
        "s3://bucket/results?secret_key=hunter2",
        "s3://bucket/results?X-Amz-Security-Token=hunter2",
        "s3://bucket/results?endpoint_override=user:hunter2@storage.invalid",
    ],
)
def test_credentials_are_refused_and_not_quoted(uri):
    with pytest.raises(InputError, match="credentials") as error_info:
        check_uri(uri, "the store")
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    "query",
    ["endpoint_override=turkey.invalid:9000", "endpoint_override=tokens.invalid", "tls_ca_file_path=/keys/ca.pem"],
)
def test_an_option_value_may_contain_key_or_token(query):
    assert check_uri(f"s3://bucket/keys?{query}", "the store") is None


def test_an_option_that_would_be_ignored_is_refused():
    with pytest.raises(InputError, match="unsupported option endpoint; use scheme, endpoint_override"):
        check_uri("s3://bucket/results?endpoint=storage.invalid", "the store")
