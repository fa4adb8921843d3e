"""Small HTTP servers for tests. Their behaviour depends on the request's path and on variables."""

PYTHON_SERVER = """
import json, os, sys, threading, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

began, served, turn = time.monotonic(), [0], threading.Lock()
number = lambda name, default=0: float(os.environ.get(name, default))
delay = float(sys.argv[1]) if sys.argv[1:] else number("DELAY", 0.004)

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        served[0] += 1
        if time.monotonic() - began < number("LOADING"):
            return self.answer(503)
        if self.path == "/old":
            return self.answer(307, Location="/predict")
        if self.path not in ("/predict", "/health"):
            return self.answer(404, b"no such route")
        if served[0] > number("CRASH_AFTER", "inf"):
            print("out of cheese", flush=True)
            os._exit(7)
        if served[0] > number("HANG_AFTER", "inf"):
            time.sleep(600)
        if served[0] > 4 and served[0] % number("FAIL_EVERY", "inf") == 0:
            return self.answer(500)
        with turn:
            time.sleep(delay)
        reply = {"bytes": len(body), "host": self.headers["Host"]}
        self.answer(200, json.dumps(reply).encode(), **{"Content-Type": "application/json"})

    do_POST = do_GET

    def log_message(self, *arguments):
        pass

open("written-by-the-server", "w").close()
print("starting up", flush=True)
ThreadingHTTPServer(("127.0.0.1", int(number("PORT", 8000))), Handler).serve_forever()
"""

# The argument is the time of one response in microseconds.
C_SERVER = r"""
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    const char *response = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8000)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64))
        return 1;
    for (char request[4096];;) {
        int client = accept(listener, 0, 0);
        if (read(client, request, sizeof request) > 0) {
            usleep(atoi(arguments[1]));
            write(client, response, strlen(response));
        }
        close(client);
    }
}
"""
