import time

import pytest


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("\nthreds: 1", "2: unknown key 'threds'", "Did you mean 'threads'?"),
        ("enviroments: {}", "1: unknown key", "Did you mean 'environments'?"),
        ("matrix:\n  exclud: []", "2: matrix.exclud", "empty"),
        ("matrix:\n  exclud: [{threads: 1}]", "2: unknown key", "Did you mean 'exclude'?"),
        ("opencv:\n  flag: {A: 1}", "2: unknown key 'opencv.flag'", "Did you mean 'flags'?"),
        ("matrix:\n  engine:\n  - opencv\n  - onxruntime", "4: engine", "'onnxruntime'?"),
        (
            "options:\n  enable_mem_patern: 0",
            "2: options.enable_mem_patern",
            "'enable_mem_pattern'?",
        ),
        ("options: {execution_mode: paralel}", "1: options.execution_mode", "'parallel'?"),
        ("options: {intra_op_num_threads: two}", "1: options.intra_op_num_threads", "count"),
        ("device: gpu", "1: device", "'cuda'?"),
        ("threads: 0", "1: threads", "greater than 0"),
        ("threads: [1, 2]", "1: threads", "under 'matrix:'"),
        ("tolerance: 3", "1: tolerance", "such as 3%"),
        ("memory: 512", "1: memory", "such as 512m"),
        ("python: 3.7", "1: python", "3.8 or later"),
        ("onnxruntime: 1.2a1b2", "1: onnxruntime", "such as 1.21.0"),
        ("onnxruntime: {arguments: --x}", "1: onnxruntime.arguments", "must be a list"),
        ("opencv: {version: null}", "1: opencv.version", "no value"),
        ("cuda: {runtime: mine}", "1: cuda.runtime", "needs its version too"),
        ("cudnn: 9", "1: cudnn", "'cuda: 12.4'"),
        ("indexes: 'http://[x'", "1: indexes", "URL"),
        ("command: ''", "1: command", "Name the program"),
        ("command: ./a\npace: 30fps", "2: pace", "Remove pace"),
        ("setup: spek.yaml", "1: setup", "Did you mean 'spec.yaml'?"),
        ("setup: ~no-such-user/a.py", "1: setup", "does not exist"),
        pytest.param("setup: " + "a" * 5000, "1: setup", "does not exist", id="long path"),
        ("base: 'debian\n\n  RUN id'", "1: base", "image name"),
        ("apt: ['git; id']", "1: apt", "letters"),
        ("threads: 1\nthreads: 2", "2: 'threads'", "twice"),
        ("threads: 1\nThreads: 2", "2: 'threads'", "twice"),
        ("opencv: 4.9.0\nopencv.version: 4.10.0", "2: 'opencv'", "twice"),
        ("matrix:\n  threads: [1]\n  Threads: [2]", "3: 'Threads'", "twice"),
        ("matrix: {seed: [1, 2]}", "1: 'seed'", "top level"),
        ("matrix: [threads]", "1: matrix", "must map"),
        ("matrix: {threads: [1], exclude: [{cpus: 1}]}", "1: exclude", "not an axis"),
        ("matrix: {threads: [1], exclude: [{threads: 1}]}", "1: exclude", "every"),
        ("environments: [a]", "1: environments", "must map"),
        ("environments:\n  a: {launcher: host, cpus: 1}", "2: cpus", "used as it is"),
        ("image: mine\npackages: [scipy]", "2: packages.scipy", "'base'"),
        ("environments: {old: }\nbaseline: olde", "2: there is no", "Did you mean 'old'?"),
        ("baseline: {threads: 9}", "1: baseline", "There are: default"),
        ("models: [builtin:focus]", "2: model", "not both"),
        ("env:\n\tA: 1", "2: not valid YAML", "Indent with spaces"),
        ("```yaml\nthreads: 1\n```", "1: not valid YAML", "Markdown fence on line 1"),
        ("threads:1", "2: not valid YAML", "space after the colon on line 1"),
        ("seed: 1\nthreads:1", "3: not valid YAML", "space after the colon on line 2"),
        ("threads:\xa01", "2: not valid YAML", "Line 1 has a no-break space"),
        ("env: *nothing", "1: '*nothing'", "no anchor"),
        ("seed: 1\n---", "2: a second YAML document", "Remove"),
        ("inputs: zeroes", "1: inputs", "Did you mean 'zeros'?"),
        ("inputs: [1, -1]", "1: inputs", "not a shape"),
        ("inputs: {range: [5, 1]}", "1: inputs", "[lowest, highest]"),
        ("inputs: {range: [0, inf]}", "1: inputs", "[lowest, highest]"),
    ],
)
def test_an_error_names_the_place_and_the_fix(refusal, text, place, words):
    message = refusal(text)
    assert message.startswith(f"spec.yaml:{place}")
    assert words in message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "a spec is a mapping"),
        (b"# caf\xe9\nthreads: 1", "Save the file as UTF-8"),
        (b"threads: 1", "nothing to run"),
        (b"model: builtin:stemm", "Did you mean 'stem'?"),
        (b"model: hf:owner", "hf:OWNER/REPO/FILE"),
        (b"models: {a: gone.onnx}", "spec.yaml:1: model: gone.onnx does not exist"),
        (b"models: [builtin:stem, builtin:stem]", "two are called 'stem'"),
    ],
)
def test_files_that_give_no_work(refusal, data, words):
    assert words in refusal("", {"spec.yaml": data})


@pytest.mark.parametrize(
    "text",
    [
        "packages: ['a @ https://me:hunter22@example.com/a.whl']",
        "packages: ['a @ https://example.com/a.whl?token=hunter22']",
        "overlay: ['a @ git+https://hunter22@example.com/a.git']",
        "opencv: {repository: 'https://me:hunter22@example.com/opencv.git'}",
        "channels: [https://example.com/t/hunter22/main]",
    ],
)
def test_a_credential_bound_for_a_dockerfile_is_refused_and_not_repeated(refusal, text):
    message = refusal(text)
    assert "would be kept in the image" in message
    assert "hunter22" not in message


BOMB = "x-0: &0 [a, a]\n" + "".join(f"x-{n + 1}: &{n + 1} [{f'*{n}, ' * 9}]\n" for n in range(12))
MILLIONS = "matrix:\n" + "".join(f"  env.V{n}: {list(range(10))}\n" for n in range(7))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOMB, "limit of 100,000 values"),
        (MILLIONS, "10,000,000 environments are more than the limit of 2,000"),
        ("env: " + "[" * 30 + "]" * 30, "limit of 20 levels"),
        ("env: " + "[" * 100_000, "limit of 20 levels"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        ("streams: 1000000000", "from 1 to 64"),
        (f"inputs: {['zeros'] * 101}", "limit of 100"),
    ],
    ids=["alias bomb", "millions", "depth", "great depth", "bytes", "streams", "inputs"],
)
def test_limits_are_refused_within_a_second(refusal, text, words):
    began = time.process_time()
    assert words in refusal(text)
    assert time.process_time() - began < 1
