"""Defines the third-party programs and servers that the benchmarks measure.

Each function takes an empty folder, writes a user's project into it, and returns the application.
The project holds only what a user would write: a short script or a configuration file.
"""

import json
import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import urllib3

from benchmarks.installations import HOME, downloaded, installed
from matrix.catalogue import default_base_image

SENTENCE = "The parcel arrived two days late, but the support team was quick and friendly."
PORT = 8000


@dataclass(frozen=True)
class ServerRequest:
    """One request, as a curl line for matrix and as a body for other load generators."""

    curl: str
    url: str
    content_type: str
    body: bytes


@dataclass(frozen=True)
class Application:
    """A project in `folder`, which runs with the programs in `installation`."""

    folder: Path
    installation: Path
    # A program's command also takes a number of frames, and prints its mean time per frame last.
    command: tuple[str, ...]
    request: ServerRequest | None = None

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables with which the command runs on this machine."""
        return os.environ | {"PATH": f"{self.installation}/bin:{os.environ['PATH']}"}

    def compose_service(self) -> dict[str, object]:
        """Returns a Compose service that mounts the installation and runs the command."""
        return {
            "image": default_base_image(),
            "command": list(self.command),
            "working_dir": "/app",
            "volumes": [f"{HOME}:{HOME}:ro", ".:/app"],
            "environment": {"PATH": f"{self.installation}/bin:/usr/bin:/bin"},
        }


def _program(folder: Path, installation: str, script: str) -> Application:
    """Writes app.py from a script that defines `frame`, and a loop that times itself."""
    (folder / "app.py").write_text(f"""\
import statistics, sys, time
{script}

times = []
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    result = frame()
    times.append(time.perf_counter() - began)
print(result)
print(statistics.fmean(times[2:]) * 1e3)
""")
    return Application(folder, installed(installation), ("python", "app.py"))


def _json_request(folder: Path, path: str, body: object) -> ServerRequest:
    (folder / "body.json").write_text(json.dumps(body))
    url = f"http://localhost:{PORT}{path}"
    curl = f"curl {url} -H 'Content-Type: application/json' -d @body.json"
    return ServerRequest(curl, url, "application/json", json.dumps(body).encode())


def _receipt(folder: Path, height: int = 96) -> bytes:
    image = np.full((height, 320, 3), 255, np.uint8)
    cv2.putText(image, "TOTAL 12.80", (20, 60), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    cv2.imwrite(str(folder / "receipt.png"), image)
    return (folder / "receipt.png").read_bytes()


def _voice() -> Path:
    path = "en/en_US/ljspeech/medium"
    return downloaded("rhasspy/piper-voices", f"{path}/*") / path / "en_US-ljspeech-medium.onnx"


def rapidocr(folder: Path) -> Application:
    _receipt(folder)
    script = """\
from rapidocr import RapidOCR

reader = RapidOCR(params={"Det.limit_side_len": 96, "Global.log_level": "error"})

def frame():
    return reader("receipt.png").txts
"""
    return _program(folder, "ocr", script)


def piper(folder: Path) -> Application:
    script = f"""\
from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load("{_voice()}")
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

def frame():
    return sum(len(part.audio_int16_bytes) for part in voice.synthesize("Hello.", without_noise))
"""
    return _program(folder, "piper", script)


def sentence_transformers(folder: Path) -> Application:
    script = f"""\
from sentence_transformers import SentenceTransformer

encoder = SentenceTransformer("{downloaded("sentence-transformers/all-MiniLM-L6-v2")}")

def frame():
    return encoder.encode([{SENTENCE!r}] * 4).shape
"""
    return _program(folder, "torch", script)


def transformers_pipeline(folder: Path) -> Application:
    model = downloaded("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    script = f"""\
from transformers import pipeline

classify = pipeline("sentiment-analysis", "{model}")

def frame():
    return classify({SENTENCE!r})[0]["label"]
"""
    return _program(folder, "torch", script)


def rapidocr_api(folder: Path) -> Application:
    fields = {"image_file": ("receipt.png", _receipt(folder, height=320), "image/png")}
    body, content_type = urllib3.encode_multipart_formdata(fields)
    url = f"http://localhost:{PORT}/ocr"
    curl = f"curl -F image_file=@receipt.png {url}"
    request = ServerRequest(curl, url, content_type, body)
    return Application(folder, installed("ocr"), ("rapidocr_api", "-p", str(PORT)), request)


def piper_http(folder: Path) -> Application:
    command = f"python -m piper.http_server --host 127.0.0.1 --port {PORT} -m {_voice()}"
    body = {"text": "Hello.", "noise_scale": 0, "noise_w_scale": 0}
    request = _json_request(folder, "/synthesize", body)
    return Application(folder, installed("piper"), tuple(shlex.split(command)), request)


def bentoml(folder: Path) -> Application:
    model = downloaded("Xenova/all-MiniLM-L6-v2")
    (folder / "service.py").write_text(f"""\
import bentoml
import numpy as np
import onnxruntime
import tokenizers


@bentoml.service
class Embeddings:
    def __init__(self):
        self.tokenizer = tokenizers.Tokenizer.from_file("{model}/tokenizer.json")
        self.session = onnxruntime.InferenceSession("{model}/onnx/model.onnx")

    @bentoml.api
    def embed(self, text: str) -> list[float]:
        ids = np.array([self.tokenizer.encode(text).ids])
        inputs = {{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}}
        return self.session.run(None, inputs)[0][0].mean(0).tolist()
""")
    command = f"bentoml serve service:Embeddings --host 127.0.0.1 --port {PORT} --do-not-track"
    request = _json_request(folder, "/embed", {"text": SENTENCE})
    return Application(folder, installed("bentoml"), tuple(shlex.split(command)), request)


def mlserver(folder: Path) -> Application:
    installation = installed("mlserver")
    train = """\
import joblib
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

forest = RandomForestClassifier(300, random_state=0).fit(*load_digits(return_X_y=True))
joblib.dump(forest, "model.joblib")
"""
    subprocess.run([installation / "bin/python", "-c", train], cwd=folder, check=True)
    model = {"name": "digits", "implementation": "mlserver_sklearn.SKLearnModel"}
    (folder / "model-settings.json").write_text(json.dumps(model))
    settings = {"host": "127.0.0.1", "http_port": PORT, "parallel_workers": 0}
    (folder / "settings.json").write_text(json.dumps(settings))
    tensor = {"name": "x", "shape": [1, 64], "datatype": "FP32", "data": [*range(16)] * 4}
    request = _json_request(folder, "/v2/models/digits/infer", {"inputs": [tensor]})
    return Application(folder, installation, ("mlserver", "start", "."), request)


# Writes a Llama model of 25 million random weights. Only the words' rows of the output layer are
# filled, so the model never chooses a byte that is invalid text.
_WRITE_LLAMA = """\
import gguf, numpy as np, sys

width, layers, random = 512, 8, np.random.default_rng(0)
special = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))]
words = [f"\\u2581w{n}" for n in range(765)]
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(512), writer.add_embedding_length(width), writer.add_block_count(layers)
writer.add_feed_forward_length(3 * width), writer.add_head_count(8)
writer.add_layer_norm_rms_eps(1e-5), writer.add_tokenizer_model("llama")
writer.add_token_list(special + words), writer.add_token_scores([0.0] * 1024)
writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(words))

def weights(*shape):
    return (random.standard_normal(shape) * 0.05).astype("f2")

output = weights(1024, width)
output[: len(special)] = 0
tensors = {"token_embd": weights(1024, width), "output": output, "output_norm": np.ones(width, "f")}
for n in range(layers):
    tensors |= {f"blk.{n}.{name}_norm": np.ones(width, "f") for name in ("attn", "ffn")}
    tensors |= {f"blk.{n}.attn_{name}": weights(width, width) for name in ("q", "k", "v", "output")}
    tensors |= {f"blk.{n}.ffn_{name}": weights(3 * width, width) for name in ("gate", "up")}
    tensors[f"blk.{n}.ffn_down"] = weights(width, 3 * width)
for name, tensor in tensors.items():
    writer.add_tensor(f"{name}.weight", tensor)
writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
"""


def llama_server(folder: Path) -> Application:
    if not (model := HOME / "llama.gguf").exists():
        subprocess.run([installed("gguf") / "bin/python", "-c", _WRITE_LLAMA, model], check=True)
    command = ("llama-server", "-m", str(model), "--port", str(PORT), "-t", "2")
    body = {"prompt": "Hi", "n_predict": 8, "temperature": 0, "cache_prompt": False, "stream": True}
    request = _json_request(folder, "/completion", body)
    return Application(folder, installed("llama"), command, request)


ApplicationWriter = Callable[[Path], Application]
PROGRAMS: dict[str, ApplicationWriter] = {
    "rapidocr": rapidocr,
    "piper": piper,
    "sentence-transformers": sentence_transformers,
    "transformers": transformers_pipeline,
}
SERVERS: dict[str, ApplicationWriter] = {
    "rapidocr_api": rapidocr_api,
    "piper_http": piper_http,
    "bentoml": bentoml,
    "mlserver": mlserver,
    "llama_server": llama_server,
}
