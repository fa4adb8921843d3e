"""A pasted curl line gives the request that curl sends, and its credentials are never stored."""

import http.server
import json
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrix import secrets
from matrix.errors import MatrixError
from matrix.spec.curl import parse_curl_line, private_values
from matrix.spec.curl.flags import CurlOption
from matrix.spec.curl.line import map_files, read_curl_line, write_curl_line
from matrix.spec.curl.private_values import stored_curl_line
from matrix.spec.disclosure import DisclosurePolicy


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(private_values, "_values_by_label", {})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a b.png").write_bytes(b"\x89PNG\r\n\x00\xff")
    (tmp_path / "clip.wav").write_bytes(b"RIFF\x00\x01")
    (tmp_path / "body.json").write_bytes('{\r\n "text": "é & b"\r\n}\n'.encode())
    (tmp_path / "headers.txt").write_bytes(b"X-One: 1\r\n\r\nX-Two: 2\r\n")
    return tmp_path


@pytest.fixture(scope="module")
def recording_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def record(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.received = self.command, self.path, self.headers.items(), body
            self.send_response_only(204)
            self.end_headers()

        do_GET = do_POST = do_PUT = do_PATCH = do_HEAD = record

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def comparable(method, target, headers, body):
    named = {name.lower(): value for name, value in headers}
    for own in ("host", "content-length", "expect"):
        named.pop(own, None)
    if named.get("user-agent", "").startswith("curl"):
        del named["user-agent"]
    if "accept-encoding" in named:
        named["accept-encoding"] = "gzip" in named["accept-encoding"]
    media_type, _, boundary = named.get("content-type", "").partition("; boundary=")
    if boundary:
        named["content-type"], body = media_type, body.replace(boundary.encode(), b"BOUNDARY")
    # Some releases of curl write percent escapes in lower case.
    return method, target.lower(), named, body or b""


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="needs curl")
@pytest.mark.parametrize(
    "arguments",
    [
        "HOST",
        "-sSL 'http://HOST/a%20b?x=1&y=%C3%A9t%C3#part' -o /dev/null | cat",
        '"HOST/find?q=%C3%A9t%C3%A9"',
        "-XPATCH HOST/p -d a=1 -d 'b=2 3' --data-ascii c",
        "HOST/p -d @body.json -H 'content-type: application/json'",
        "HOST/p --data-binary @body.json --data-raw @not-a-file",
        "HOST/p --data-binary '@a b.png'",
        "HOST/p --json @body.json --json '[1]'",
        "HOST/p --data-urlencode 'q=é &=' --data-urlencode =a@b --data-urlencode n@body.json",
        "-G 'HOST/p?a=1' -d b=2 --data-urlencode 'c=x y'",
        "-I HOST/p",
        "-X POST HOST/p",
        "HOST/p -d ''",
        "HOST/p -F 'image=@a b.png' -F audio=@clip.wav -F lang=en -F j=@body.json",
        "HOST/p -F 'f=@clip.wav;type=audio/wav;filename=other.bin' -F 'g=@clip.wav;filename=b.jpg'",
        "HOST/p -F 'text=<body.json' -F 'j={\"a\":1};type=application/json' --form-string 's=@x;y'",
        '--location HOST/p --form \'file=@"a b.png"\' --form \'say="a;\\"b\\""\'',
        "-X 'POST' \\\n  'HOST/p' \\\n  -H 'accept: application/json' \\\n  -H 'Content-Type: multipart/form-data' \\\n  -F 'file=@a b.png;type=image/png'",
        'HOST/p -d \'{\n  "a": "`x` %TEMP%"\n}\'',
        "-T clip.wav HOST/files/",
        "HOST/p -u 'me:pass word' -b 'a=1; b=2' -A agent/1 -e http://shop.example/ --compressed",
        "--url http://me:p%40ss@HOST/p -H 'Accept:' -H 'X-Empty;' -H 'X-Name:  é' -H @headers.txt",
        "HOST/p --oauth2-bearer abc123 -r 0-9",
        'HOST/p --data-raw $\'{"a":"it\\\'s\\u0021 \\\\n"}\\r\\n\\xff\\101\'',
        "HOST/p -d @- <<'END'\n{\"a\":\n 1}\nEND",
    ],
)
def test_the_request_is_the_one_that_curl_sends(arguments, folder, recording_server):
    line = "curl " + arguments.replace("HOST", f"127.0.0.1:{recording_server.server_port}")
    recording_server.received = None
    variables = {"PATH": str(Path(shutil.which("curl")).parent), "HOME": str(folder)}
    subprocess.run([shutil.which("bash"), "-c", line], cwd=folder, env=variables, timeout=20)
    for text in (line, stored_curl_line(line, folder)):
        request = parse_curl_line(text, folder)
        assert request.port == recording_server.server_port
        ours = comparable(request.method, request.target, request.headers, request.body)
        assert ours == comparable(*recording_server.received)


URL, TYPE = "http://localhost:8000/v1?a=1&b=%C3%A9", "Content-Type: application/json"
PASTED = {
    "Chrome, bash": f"curl '{URL}' \\\n  -H '{TYPE}' \\\n  --data-raw $'{{\"text\":\"it\\'s 5% & more\"}}' \\\n  --insecure",
    "Chrome, cmd": 'curl ^"http://localhost:8000/v1?a=1^&b=^%^C3^%^A9^" ^\r\n  -H ^"Content-Type: application/json^" ^\r\n  --data-raw ^"^{^\\^"text^\\^":^\\^"it\'s 5^% ^& more^\\^"^}^"',
    "Firefox, Windows": 'curl.exe ^"http://localhost:8000/v1?a=1^&b=^%^C3^%^A9^" -X POST -H ^"Content-Type: application/json^" --data-raw ^"^{^\\^"text^\\^":^\\^"it\'s 5^% ^& more^\\^"^}^"',
    "Safari": f"curl '{URL}' \\\n-X 'POST' \\\n-H '{TYPE}' \\\n-H 'Content-Length: 3' \\\n-H 'Connection: keep-alive' \\\n--data-binary $'{{\"text\":\"it\\'s 5% & more\"}}'",
    "Postman": f"curl --location '{URL}' \\\n--header '{TYPE}' \\\n--data '{{\n    \"text\": \"it'\\''s 5% & more\"\n}}'",
    "Postman, cmd": f'curl --location "{URL}" ^\n--header "{TYPE}" ^\n--data "{{\\"text\\": \\"it\'s 5% & more\\"}}"',
    "Swagger, cmd": f'curl -X "POST" ^\n  "{URL}" ^\n  -H "{TYPE}" ^\n  -d "{{^\n  ""text"": ""it\'s 5% & more""^\n}}"',
    "Swagger, PowerShell": f"curl.exe -X 'POST' `\n  '{URL}' `\n  -H '{TYPE}' `\n  -d @\"\n{{\n  \\\"text\\\": \\\"it's 5% & more\\\"\n}}\n\"@",
    "PowerShell": f'PS C:\\app> curl.exe "{URL}" `\n  -H "{TYPE}" -d "{{`"text`": `"it\'s 5% & more`"}}"',
    "a README": f'\ufeff```bash\r\n$ curl -s \'{URL}\' \\\r\n> --json "{{\\"text\\": \\"it\'s 5% & more\\"}}" | jq .text\r\n```\r\n',
    "lost continuations": f"time curl '{URL}'\n  -H '{TYPE}'\n  -d $'{{\"text\": \"it\\x27s 5% & more\"}}'",
    "a word processor": f'curl\u00a0\u2013H \u201c{TYPE}\u201d \u2018{URL}\u2019 \u2013data $\'{{"text": "it\\x27s 5% & more"}}\'',
    "a variable": 'export BASE=localhost:8000\ncurl "$BASE/v1?a=1&b=%C3%A9" --json $\'{"text": "it\\x27s 5% & more"}\'',
}


@pytest.mark.parametrize("source", PASTED)
def test_every_way_of_pasting_gives_the_same_request(source, folder):
    request = parse_curl_line(PASTED[source], folder)
    assert (request.label, request.target, request.port) == ("POST /v1", "/v1?a=1&b=%C3%A9", 8000)
    assert json.loads(request.body) == {"text": "it's 5% & more"}
    assert dict(request.headers)["Content-Type"] == "application/json"
    assert not {"Content-Length", "Connection"} & dict(request.headers).keys()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("http://api.example/v1?a=1&b=2", ("GET", "/v1?a=1&b=2", None)),
        ("localhost:8080", ("GET", "/", 8080)),
        ("/health", ("GET", "/health", None)),
        ("POST :9000/é", ("POST", "/%C3%A9", 9000)),
        ("http://[::1]:81/x", ("GET", "/x", 81)),
    ],
)
def test_a_bare_url_is_a_request(line, expected, folder):
    request = parse_curl_line(line, folder)
    assert (request.method, request.target, request.port) == expected


def test_the_server_is_offered_only_encodings_that_can_be_compared(folder):
    request = parse_curl_line("curl x -H 'Accept-Encoding: gzip, deflate, br, zstd'", folder)
    assert dict(request.headers)["Accept-Encoding"] == "gzip, deflate"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "not a curl line"),
        ("curl -s", "has no URL"),
        ("curl x -F image=@clip.wv", r"clip.wv, is not in .* Did you mean 'clip.wav'"),
        ("curl x -d @.", "not a regular file"),
        ("cat body.json | curl x -d @-", "Name a file"),
        ("curl x -d {a: 1}", "Put each value that has spaces in quotes"),
        ("curl x/a?b=1&c=2", "Put the URL in quotes"),
        ("curl x -d '{", "never closed"),
        ('curl ^"x^" -d ^"a', "never closed"),
        ("curl x -H", "-H has no value"),
        ("curl x -H token", "Write -H 'NAME: VALUE'"),
        ("curl x -H $'A: b\\r\\nC: d'", "line break"),
        ("curl x -X 'GET /'", "does not name a method"),
        ("curl x -d a -F b=c", "more than one body"),
        ("curl x -F image", "has no name"),
        ("curl x -F 'a=b;headers=c'", ";headers="),
        ("curl x -u me", "USER:PASSWORD"),
        ("curl x -b cookies.txt", "file of cookies"),
        ("curl -sx proxy x", "-x is not supported. Remove it: requests go straight"),
        ("curl x --heder a:b", "Did you mean '--header'"),
        ("curl x:port/a", "port is not valid"),
        ("curl ftp://x/a", "ftp:// is not supported"),
        ("curl x; curl y", "2 curl commands"),
        ('curl x -H "A: $NOT_SET_ANYWHERE"', "Export NOT_SET_ANYWHERE"),
        ('curl x -d "$(base64 clip.wav)"', "output of another command"),
        ("Invoke-WebRequest -Uri http://x", "Copy as cURL"),
        (
            'curl x --data-raw $\'--B\\r\\nContent-Disposition: form-data; name="f"; filename="a.png"\\r\\nContent-Type: image/png\\r\\n\\r\\n\\r\\n--B--\\r\\n\'',
            "-F 'f=@a.png'",
        ),
        pytest.param("curl x -d " + "a" * 5_000_000, "longer than", id="long"),
    ],
)
def test_a_bad_line_is_refused_with_the_fix(line, message, folder):
    with pytest.raises(MatrixError, match=message):
        parse_curl_line(line, folder)


def test_a_long_inline_body_is_read_quickly(folder):
    body = json.dumps({"image": "QUJD" * 50_000, "values": [0.5] * 20_000})
    began = time.process_time()
    stored = stored_curl_line(f"curl x --json '{body}'", folder)
    assert parse_curl_line(stored, folder).body == body.encode()
    assert time.process_time() - began < 5


@settings(max_examples=100, deadline=None)
@given(
    st.text(
        st.one_of(
            st.characters(exclude_categories=["Co", "Cs"]), st.sampled_from("'\"\\^`$%\n <>#")
        )
    )
)
def test_a_written_line_is_read_back_unchanged(text):
    options = [CurlOption("url", "localhost/a"), CurlOption("data-raw", text)]
    assert read_curl_line(write_curl_line(options), Path()) == options


SECRET = "Zq81xW0pLm42TtY7"


@pytest.mark.parametrize(
    "arguments",
    [
        "x -H 'Authorization: Bearer SECRET'",
        "x -H 'X-Api-Key: SECRET'",
        "x -H 'X-Gateway: SECRET'",
        "x -H 'Cookie: theme=dark; id=SECRET'",
        "x -b id=SECRET",
        "x -u me:SECRET",
        "http://me:SECRET@x/a",
        "'x/a?n=1&api_key=SECRET&m=2'",
        "'x/a?key=SECRET'",
        "x -e 'http://shop.example/?token=SECRET'",
        "x -d 'user=me&password=SECRET'",
        "x --data-urlencode 'password=SECRET'",
        'x --json \'{"auth": {"accessToken": "SECRET"}, "max_tokens": 1000}\'',
        "x -F token=SECRET -F f=@clip.wav",
        'x -H "Authorization: Token $MY_LOGIN"',
    ],
)
def test_a_credential_is_sent_but_not_stored(arguments, folder, monkeypatch):
    monkeypatch.setenv("MY_LOGIN", SECRET)
    line = f"curl {arguments}".replace("SECRET", SECRET)
    stored = stored_curl_line(line, folder)
    assert SECRET not in stored and stored.count("<hidden>#2") == stored.count("<hidden>") == 1
    assert secrets.redact(stored) == stored == stored_curl_line(stored, folder)
    assert secrets.redact_output(f"bad login {SECRET}") == "bad login <hidden>"
    sent = parse_curl_line(line, folder)
    assert parse_curl_line(stored, folder) == sent

    # A later process knows only the stored line.
    value = private_values._values_by_label.pop("<hidden>#2")
    with pytest.raises(MatrixError, match="Export MATRIX_ARGUMENT_2"):
        parse_curl_line(stored, folder)
    monkeypatch.setenv("MATRIX_ARGUMENT_2", value)
    assert parse_curl_line(stored, folder) == sent


def test_a_stored_line_still_says_whether_it_named_this_machine(folder):
    lines = [stored_curl_line(f"curl {host}:81/a", folder) for host in ("127.0.0.1", "intranet")]
    assert [parse_curl_line(line, folder).is_local for line in lines] == [True, False]


def test_a_token_in_the_path_is_not_in_the_label(folder):
    stored = stored_curl_line(f"curl x/hook/ghp_{SECRET}/run", folder)
    request = parse_curl_line(stored, folder)
    assert (request.target, request.label) == (f"/hook/ghp_{SECRET}/run", "GET /hook/<hidden>/run")


def test_a_credential_in_a_sent_file_stays_out_of_logs(folder):
    (folder / "login.json").write_text(json.dumps({"password": SECRET}))
    parse_curl_line("curl x -d @login.json", folder)
    assert SECRET not in secrets.redact_output(f"got {SECRET}")


def test_a_shared_line_has_no_private_data(folder):
    lines = [
        "curl 'https://intranet.example/a?name=Alice&k=5&Bob' -H 'X-User: Carol' -H 'Accept: */*' -F f=@clip.wav -F note=Dave",
        'curl x/b --json \'{"text": "Erin"}\'',
    ]
    stored = [stored_curl_line(line, folder) for line in lines]
    assert DisclosurePolicy().mask_setting("server.requests", stored) == [
        "curl 'https://server.invalid/a?name=<hidden>&k=5&<hidden>' -H 'X-User: <hidden>' -H 'Accept: */*' -F f=@clip.wav -F 'note=<hidden>'",
        "curl server.invalid/b --json '<hidden>'",
    ]


def test_the_paths_of_sent_files_can_be_changed():
    line = "curl localhost/a -F 'f=@\"a b.png\";type=x/y' -F 't=<t.txt' -F n=1 -H @h.txt"
    assert map_files(line, lambda path: f"files/{path}") == (
        "curl localhost/a -F 'f=@\"files/a b.png\";type=x/y' -F 't=<files/t.txt' -F n=1 -H @files/h.txt"
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"api_key": "q7Lw", "n": 2}', b'{"api_key": "<hidden>", "n": 2}'),
        (b"name=caf\xe9&password=q7Lw", b"name=caf\xe9&password=<hidden>"),
        (
            b"\xef\xbb\xbfX-Gate: q7Lw81xW0pLm42\r\nCookie: id=q7Lw\r\nAccept: */*\r\n",
            b"\xef\xbb\xbfX-Gate: <hidden>\r\nCookie: <hidden>\r\nAccept: */*\r\n",
        ),
        (b"Dear all,\nOrder: AB12345678901\n", None),
        (b"\0&password=q7Lw", None),
    ],
)
def test_the_credentials_in_an_uploaded_text_file_are_hidden(content, expected):
    assert private_values.hide_file_credentials(content) == (expected or content)
