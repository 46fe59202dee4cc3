"""A local S3 server for the tests, which can count, throttle and block requests."""

import functools
import logging
import secrets
from collections import Counter

from support import AWS_ENVIRONMENT, find_free_port


class MockS3Server:
    """moto's server on a thread of this process, so that its objects survive a restart."""

    def __init__(self, host="127.0.0.1"):
        self.host = host
        self.port = find_free_port()
        self.requests = Counter()  # The number of requests, by HTTP method.
        self.should_fail = lambda method, path: False  # If it returns true, the response is 503 Slow Down.

    def start(self):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = ThreadedMotoServer(self.host, self.port, verbose=False)
        self._server.start()
        self._server._server.app = functools.partial(self._handle_request, self._server._server.app)

    def stop(self):
        self._server.stop()

    def _handle_request(self, moto_application, environment, start_response):
        method = environment["REQUEST_METHOD"]
        self.requests[method] += 1
        if not self.should_fail(method, environment["PATH_INFO"]):
            return moto_application(environment, start_response)
        environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
        start_response("503 Slow Down", [("Content-Type", "application/xml"), ("Connection", "close")])
        return [b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"]

    def create_bucket(self):
        """Create a bucket, and return the URI of a store in it."""
        import boto3

        name = f"b{secrets.token_hex(6)}"
        credentials = AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"], AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]
        session = boto3.Session(*credentials, region_name="us-east-1")
        session.client("s3", endpoint_url=f"http://{self.host}:{self.port}").create_bucket(Bucket=name)
        return f"s3://{name}/results?scheme=http&endpoint_override={self.host}:{self.port}"
