"""Run by Windows Python: stand-ins for wsl.exe and Docker Desktop's pipe.

Wine cannot share a pipe with a Linux program, so both go through the ports of linux_side.py.
"""

import asyncio
import json
import os
import socket
import struct
import sys
import threading


def wsl():
    words = sys.argv[1:]
    if words[0] == "--distribution" and words[1] != "Debian":
        sys.stdout.buffer.write("There is no distribution with that name.\r\n".encode("utf-16-le"))
        sys.exit(-1)
    link = socket.create_connection(("127.0.0.1", int(os.environ["STAND_IN_WSL_PORT"])))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(json.dumps(words[words.index("--exec") + 1 :]).encode() + b"\n")

    def pass_input():
        while data := os.read(0, 65536):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)

    threading.Thread(target=pass_input, daemon=True).start()
    frames = link.makefile("rb")
    while True:
        stream, size = struct.unpack("!BI", frames.read(5))
        if not stream:
            os._exit(size)
        os.write(stream, frames.read(size))


async def _copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


async def docker_pipe(port):
    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            _copy(reader, requests), _copy(answers, writer), return_exceptions=True
        )

    loop = asyncio.get_running_loop()
    await loop.start_serving_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), relay),
        r"\\.\pipe\docker_engine",
    )
    print("listening", flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


if __name__ == "__main__":
    if sys.argv[1] == "docker":
        asyncio.run(docker_pipe(int(sys.argv[2])))
    else:
        wsl()
