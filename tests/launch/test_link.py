import importlib
import io

from hypothesis import given
from hypothesis import strategies as st

from matrix.launch import supervisor_client

channel = importlib.import_module("matrix.runner.channel")
values = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=5
)
messages = st.lists(st.dictionaries(st.text(), values, max_size=3), max_size=4)


@given(messages, st.binary(max_size=40), st.integers(1, 50))
def test_replies_survive_noise_and_any_cutting_of_the_stream(sent, noise, size):
    stream = io.BytesIO()
    for message in sent:
        stream.write(noise)
        channel.send_message(stream, message)
    data = stream.getvalue()
    lines = supervisor_client.split_lines(
        data[start : start + size] for start in range(0, len(data), size)
    )
    assert [
        found for found in map(supervisor_client.decode_reply, lines) if found is not None
    ] == sent


@given(messages)
def test_the_runner_reads_what_we_send(sent):
    lines = io.BytesIO(b"".join(map(supervisor_client.encode_request, sent)))
    assert [found for found in map(channel.parse_message, lines) if found is not None] == sent


def test_an_endless_line_of_noise_is_not_kept():
    [line] = supervisor_client.split_lines([*[b"x" * 2**16] * 100, b"\n"])
    assert len(line) == supervisor_client.MAX_LOG_LENGTH
