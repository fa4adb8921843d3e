"""Reads a pasted curl line into the HTTP request that curl would send. Nothing is sent or run."""

from matrix.spec.curl.request import HttpRequest, parse_curl_line

# The flat settings whose values are curl lines.
CURL_LINE_KEYS = ("server.requests", "server.ready")

__all__ = ["CURL_LINE_KEYS", "HttpRequest", "parse_curl_line"]
