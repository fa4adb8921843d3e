"""Sorts curl's flags into those that shape the request, those to ignore, and those to refuse."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matrix.errors import MatrixError, did_you_mean


class CurlOption(NamedTuple):
    """One flag by its long name, without dashes. A URL has the name `url`."""

    name: str
    value: str = ""


DATA_FLAGS = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")
FORM_FLAGS = ("form", "form-string")
_WITH_VALUE = (
    *DATA_FLAGS,
    *FORM_FLAGS,
    *("request", "header", "upload-file", "user", "cookie", "user-agent", "referer"),
    *("url", "url-query", "oauth2-bearer", "range"),
)
SWITCHES = ("get", "head", "compressed")
# These flags concern only curl's output, its patience, or a connection to the URL's real host.
_IGNORED_WITH_VALUE = re.findall(
    r"\S+",
    """output output-dir write-out dump-header cookie-jar stderr trace trace-ascii max-time
    connect-timeout retry retry-delay retry-max-time max-redirs noproxy resolve connect-to cacert
    capath keepalive-time""",
)
_IGNORED_SWITCHES = re.findall(
    r"\S+",
    """silent show-error verbose include show-headers fail fail-with-body fail-early no-buffer
    progress-bar no-progress-meter remote-name remote-header-name create-dirs trace-time raw
    styled-output no-styled-output location location-trusted insecure globoff path-as-is disable
    http1.1 http2 ipv4 ipv6 basic tcp-nodelay no-keepalive retry-all-errors retry-connrefused
    ssl-no-revoke""",
)
_SHORT_NAMES = dict(
    re.findall(
        r"(\S)=(\S+)",
        """X=request H=header d=data F=form T=upload-file u=user b=cookie A=user-agent e=referer
        r=range G=get I=head o=output w=write-out D=dump-header c=cookie-jar m=max-time s=silent
        S=show-error v=verbose i=include f=fail N=no-buffer #=progress-bar O=remote-name
        J=remote-header-name L=location k=insecure g=globoff q=disable 4=ipv4 6=ipv6 x=proxy
        U=proxy-user K=config E=cert n=netrc 0=http1.0 :=next Z=parallel""",
    )
)
_FIXES = {
    "proxy|socks|preproxy": "Remove it: requests go straight to the server under test.",
    "config": "Write the flags from that file in the line.",
    "cert|key|pass$": "Remove it, and start the server without client certificates.",
    "netrc": "Give the login with -u USER:PASSWORD.",
    "digest|ntlm|negotiate|anyauth|aws-sigv4": "Send the credential with -u or with -H.",
    "http": "Remove it: requests are sent with HTTP/1.1.",
    "next": "Give each request as its own curl line.",
    "parallel": "Remove it, and use --concurrency.",
    "rate|limit-rate": "Remove it. The --rate of matrix sets the number of requests a second.",
    "unix-socket|abstract-unix-socket": "Make the server listen on a TCP port, and name that port.",
}
_KNOWN = (*_WITH_VALUE, *SWITCHES, *_IGNORED_WITH_VALUE, *_IGNORED_SWITCHES)


def _refusal(typed: str, name: str) -> MatrixError:
    fix = next((fix for pattern, fix in _FIXES.items() if re.match(pattern, name)), None)
    fix = fix or did_you_mean(typed, (f"--{known}" for known in _KNOWN if len(typed) > 2))
    return MatrixError(f"curl's {typed} is not supported. {fix or 'Remove it.'}")


def _takes_value(name: str) -> bool:
    return name in _WITH_VALUE or name in _IGNORED_WITH_VALUE


def _flags_in(word: str) -> Iterator[tuple[str, str, str | None]]:
    """Yields each flag of a word as typed, with its long name and any value attached to it."""
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        yield f"--{name}", name, value if equals else None
        return
    for index, letter in enumerate(word[1:], start=2):
        name = _SHORT_NAMES.get(letter, "")
        yield f"-{letter}", name, word[index:] or None if _takes_value(name) else None
        if _takes_value(name):
            return


def read_options(arguments: Sequence[str]) -> list[CurlOption]:
    """Returns the options that shape the request, in the order of the line."""
    options, remaining = [], iter(arguments)
    for word in remaining:
        # A word processor turns two hyphens into one dash, and may do the same to one hyphen.
        word = re.sub(r"^[–—](?=(\w\w)?)", lambda dash: "--" if dash[1] else "-", word)
        if word == "--":
            continue
        if not word.startswith("-") or word == "-":
            options.append(CurlOption("url", word))
            continue
        for typed, name, value in _flags_in(word):
            if name not in _KNOWN:
                raise _refusal(typed, name)
            if value is None and _takes_value(name) and (value := next(remaining, None)) is None:
                raise MatrixError(f"curl's {typed} has no value. Add the value after it.")
            if name in _WITH_VALUE or name in SWITCHES:
                options.append(CurlOption(name, value or ""))
    return options
