"""Validate `s3://` URIs, connect to S3, and retry requests that fail transiently."""

import functools
import logging
import random
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pyarrow import fs

from sensorimotor_actors.errors import InputError

RETRY_TIMEOUT_SECONDS = 180
INITIAL_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 10
MAX_REQUEST_ATTEMPTS = 13
"""With the AWS SDK's exponential backoff, this many attempts take about RETRY_TIMEOUT_SECONDS."""
TRANSIENT_ERROR_PATTERN = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION|REQUEST_TIMEOUT)"
    r"|HTTP status (429|5\d\d)"
)
CONNECTION_OPTIONS = ("scheme", "endpoint_override", "tls_ca_file_path")
"""The URI's query parameters that are passed to `S3FileSystem` unchanged."""
SUPPORTED_OPTIONS = (*CONNECTION_OPTIONS, "region", "allow_bucket_creation")
CREDENTIAL_OPTION_PATTERN = re.compile("key|token|secret|password|credential|signature", re.IGNORECASE)


def is_uri(location: str) -> bool:
    """Return whether `location` is an `s3://` URI."""
    return location.startswith("s3://")


def strip_options(location: str) -> str:
    """Return the URI `location` without its query string and trailing slash. A local path is returned unchanged."""
    return location.partition("?")[0].rstrip("/") if is_uri(location) else location


def check_uri(location: str, description: str) -> None:
    """Raise InputError unless `location` is a supported S3 URI. The message calls the URI `description`.

    Credentials are refused, and never quoted, because the URI is stored in configs and printed.
    """
    if not is_uri(location):
        raise InputError(f"{description} must be a path or an s3:// URI, not a {location.partition('://')[0]}:// URI")
    url = urlsplit(location)
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    has_user_info = "@" in url.netloc or "@" in options.get("endpoint_override", "")
    if has_user_info or any(map(CREDENTIAL_OPTION_PATTERN.search, options)):
        raise InputError(f"remove the credentials from {description}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if ":" in url.netloc:
        raise InputError(
            f"{description} must be s3://BUCKET/PATH, without credentials; for a host, add ?endpoint_override=HOST:PORT"
        )
    for name in options.keys() - SUPPORTED_OPTIONS:
        raise InputError(f"{description} has the unsupported option {name}; use {', '.join(SUPPORTED_OPTIONS)}")


@functools.cache
def get_filesystem(uri: str, max_attempts: int = 1) -> fs.FileSystem:
    """Return the filesystem for `uri`, whose requests the AWS SDK attempts up to `max_attempts` times.

    This package's own requests use one attempt and `call_with_retry`, which Ctrl-C can interrupt.
    """
    default_filesystem, _ = fs.FileSystem.from_uri(uri)  # This resolves the bucket's region.
    options = dict(parse_qsl(urlsplit(uri).query))
    connection_options: dict[str, Any] = {name: options[name] for name in CONNECTION_OPTIONS if name in options}
    return fs.S3FileSystem(
        region=default_filesystem.region,
        allow_bucket_creation=options.get("allow_bucket_creation") == "true",
        allow_delayed_open=True,  # A small object then takes one request instead of a multipart upload's three.
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=max_attempts),
        **connection_options,
    )


def call_with_retry[Result](request: Callable[[], Result]) -> Result:
    """Call `request`, retrying transient S3 errors with exponential backoff and jitter for RETRY_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    backoff_seconds = INITIAL_BACKOFF_SECONDS
    has_warned = False
    while True:
        try:
            return request()
        except OSError as error:
            if not TRANSIENT_ERROR_PATTERN.search(str(error)) or time.monotonic() > deadline:
                raise
            if backoff_seconds > 1 and not has_warned:
                logging.getLogger(__name__).warning(
                    "Retrying S3 for up to %d s after: %s", RETRY_TIMEOUT_SECONDS, error
                )
                has_warned = True
        time.sleep(random.uniform(backoff_seconds / 2, backoff_seconds))
        backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
