"""Reads a pasted curl line into the HTTP request that curl would send. Nothing is sent or run."""

from matrix.spec.curl.request import HttpRequest, parse_curl_line

__all__ = ["HttpRequest", "parse_curl_line"]
