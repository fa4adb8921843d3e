"""Defines small onnxruntime programs of many structures, each with a fast and a slow variant.

Each program opens model.onnx in its working folder, and times itself. The model's input "x" is
float32 [N, 8, 64, 64], and the counts here suit a model that takes about 1 ms for N=1. The last
line that a program prints is {"loop": SECONDS, "frames": ITEMS}, with the time of all work after
the model is loaded, and the number of items processed.
"""

import re
from dataclasses import dataclass
from textwrap import dedent, indent


@dataclass(frozen=True)
class Shape:
    # The whole text of app.py.
    script: str
    # The environment variables of the fast and of the slow variant.
    fast: dict[str, str]
    slow: dict[str, str]


_PROLOGUE = """\
import numpy as np

FRAME = np.ones((1, 8, 64, 64), np.float32)


def setting(name):
    return float(os.environ[name])


def wait(ms):
    time.sleep(ms / 1000)


def compute(ms):
    # By the thread's CPU time, so that the work neither shrinks in a pause nor varies by machine.
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        sum(range(200))


def decode(_=None):
    compute(setting("DECODE_MS"))
    return FRAME


def start(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def load():
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])


def infer(batch=FRAME):
    return session.run(None, {"x": batch})[0]


def report():
    print(json.dumps({"loop": time.perf_counter() - began, "frames": frames}), flush=True)
"""
_EPILOGUE = """\
if __name__ == "__main__":
    session = load()
    began = time.perf_counter()
"""
_REPORTS_AT_ONCE = "    frames = main()\n    report()\n"
# Exit handlers run in reverse order, so the report follows those of the program.
_REPORTS_AT_EXIT = "    atexit.register(report)\n    frames = main()\n"
_MODULES = (
    *("asyncio", "atexit", "concurrent.futures", "gc", "json", "multiprocessing", "os", "queue"),
    *("subprocess", "sys", "threading", "time"),
)


def _shape(main: str, above: str = "", **sides: tuple[float, float]) -> Shape:
    """Builds a program from the body of `main`, which returns the number of items.

    Each entry of `sides` is an environment variable with its fast and its slow value.
    """
    function = "def main():\n" + indent(dedent(main).strip(), "    ")
    epilogue = _EPILOGUE + (_REPORTS_AT_EXIT if "atexit" in main else _REPORTS_AT_ONCE)
    parts = (_PROLOGUE.strip(), dedent(above).strip(), function, epilogue)
    text = "\n\n\n".join(filter(None, parts))
    imports = "".join(f"import {name}\n" for name in _MODULES if re.search(rf"\b{name}\.", text))
    fast, slow = ({name: str(pair[side]) for name, pair in sides.items()} for side in (0, 1))
    return Shape(f"{imports}\n{text}", fast, slow)


def _each_frame(count: int, after: str, **sides: tuple[float, float]) -> Shape:
    """Builds a plain loop that runs the statement `after` after each inference."""
    return _shape(
        f"""
        for number in range({count}):
            infer()
            {after}
        return {count}
        """,
        "",
        **sides,
    )


def _reader(count: int, size: int, work_ms: float, read_ms: tuple[float, float]) -> Shape:
    """Builds a program in which a thread fills a queue. A `size` of 0 means unbounded."""
    return _shape(
        f"""
        inbox = queue.Queue({size})

        def read():
            for _ in range({count}):
                wait(setting("READ_MS"))
                inbox.put(FRAME)

        start(read)
        for _ in range({count}):
            infer(inbox.get())
            wait({work_ms})
        return {count}
        """,
        READ_MS=read_ms,
    )


def _writer(size: int) -> Shape:
    """Builds a program in which a thread consumes the results.

    An unbounded queue leaves that thread with a backlog at the end.
    """
    return _shape(
        f"""
        outbox = queue.Queue({size})

        def write():
            while outbox.get() is not None:
                wait(setting("WRITE_MS"))

        writer = start(write)
        for _ in range(350):
            outbox.put(infer())
        outbox.put(None)
        writer.join()
        return 350
        """,
        WRITE_MS=(0.3, 2.5),
    )


def _periodic(count: int, every: int, work_ms: float, stall_ms: float) -> Shape:
    stall = f'setting("STALL_MS") if number % {every} == {every - 1} else 0'
    return _each_frame(count, f"compute({work_ms} + ({stall}))", STALL_MS=(0, stall_ms))


def _prefetching(method: str, count: int, decode_ms: tuple[float, float]) -> Shape:
    return _shape(
        f"""
        context = multiprocessing.get_context("{method}")
        inbox = context.Queue(16)
        child = context.Process(target=prefetch, args=(inbox,))
        child.start()
        for _ in range({count}):
            infer(inbox.get())
        child.join()
        return {count}
        """,
        f"""
        def prefetch(inbox):
            for _ in range({count}):
                inbox.put(decode())
        """,
        DECODE_MS=decode_ms,
    )


def _batches(**sides: tuple[float, float]) -> Shape:
    return _shape(
        """
        size = int(setting("BATCH"))
        for _ in range(320 // size):
            wait(setting("FETCH_MS"))
            infer(np.concatenate([FRAME] * size))
        return 320
        """,
        "",
        **sides,
    )


def _paced(work_ms: tuple[float, float]) -> Shape:
    return _shape(
        """
        due = time.perf_counter()
        for _ in range(50):
            infer()
            compute(setting("WORK_MS"))
            due += 0.010
            time.sleep(max(0, due - time.perf_counter()))
        return 50
        """,
        WORK_MS=work_ms,
    )


_WORK = 'compute(setting("WORK_MS"))'

SHAPES: dict[str, Shape] = {
    "steady_large_gap": _each_frame(300, _WORK, WORK_MS=(0.3, 2)),
    "steady_gap_of_13_percent": _each_frame(150, _WORK, WORK_MS=(2, 2.4)),
    "waiting_gap_of_20_percent": _each_frame(150, 'wait(setting("IO_MS"))', IO_MS=(2, 2.65)),
    "camera": _reader(80, 32, 4, (0.3, 10.5)),
    "camera_with_frames_of_3_ms": _reader(150, 32, 2, (0.3, 6.3)),
    "unbounded_input_queue": _reader(350, 0, 0, (0.2, 2.5)),
    "bounded_output_queue": _writer(16),
    "unbounded_output_queue": _writer(0),
    "every_100th_frame": _periodic(400, 100, 0, 80),
    "every_30th_frame_of_2_ms": _periodic(210, 30, 1, 52),
    "every_25th_frame": _periodic(200, 25, 1.4, 56),
    "periodic_gap_of_15_percent": _periodic(200, 50, 1, 16),
    "stall_on_a_timer": _shape(
        """
        due = time.perf_counter() + 0.1
        for _ in range(400):
            infer()
            if time.perf_counter() > due:
                wait(setting("SYNC_MS"))
                due = time.perf_counter() + 0.1
        return 400
        """,
        SYNC_MS=(1, 80),
    ),
    "slow_from_input_200_of_300": _each_frame(
        300, 'compute(setting("LATE_MS") if number >= 200 else 0.3)', LATE_MS=(0.3, 8.3)
    ),
    "slow_start_up": _shape(
        """
        compute(setting("START_MS"))
        for _ in range(300):
            infer()
        return 300
        """,
        START_MS=(25, 900),
    ),
    "warm_up_on_one_side": _each_frame(
        400, 'compute(setting("COLD_MS") * max(0, 1 - number / 40))', COLD_MS=(0, 15)
    ),
    "prefetch_by_fork": _prefetching("fork", 250, (0.3, 3.5)),
    "prefetch_by_spawn": _prefetching("spawn", 200, (0.3, 4)),
    "prefetch_by_pool": _shape(
        """
        with multiprocessing.Pool(2) as pool:
            for frame in pool.imap(decode, range(200)):
                infer(frame)
        return 200
        """,
        DECODE_MS=(0.5, 5),
    ),
    "subprocess_for_each_frame": _shape(
        """
        code = f"import time; time.sleep({setting('TOOL_MS') / 1000})"
        for _ in range(30):
            subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)
            infer()
        return 30
        """,
        TOOL_MS=(2, 18),
    ),
    "asyncio_queue": _shape(
        """
        async def receive(inbox):
            for _ in range(150):
                await asyncio.sleep(setting("RECEIVE_MS") / 1000)
                await inbox.put(FRAME)

        async def serve():
            inbox = asyncio.Queue(8)
            receiver = asyncio.create_task(receive(inbox))
            for _ in range(150):
                infer(await inbox.get())
            await receiver

        asyncio.run(serve())
        return 150
        """,
        RECEIVE_MS=(2, 6),
    ),
    "asyncio_with_an_executor": _shape(
        """
        async def client(pool):
            for _ in range(75):
                await asyncio.sleep(setting("RECEIVE_MS") / 1000)
                await asyncio.get_running_loop().run_in_executor(pool, infer)

        async def serve():
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                await asyncio.gather(*(client(pool) for _ in range(4)))

        asyncio.run(serve())
        return 300
        """,
        RECEIVE_MS=(1, 10),
    ),
    "thread_pool_that_infers": _shape(
        """
        def handle(_):
            wait(setting("FETCH_MS"))
            infer()

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            return len(list(pool.map(handle, range(400))))
        """,
        FETCH_MS=(0.8, 3),
    ),
    "thread_pool_that_fetches": _shape(
        """
        def fetch(_):
            wait(setting("FETCH_MS"))
            return FRAME

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for frame in pool.map(fetch, range(350)):
                infer(frame)
        return 350
        """,
        FETCH_MS=(1, 10),
    ),
    "batches": _batches(BATCH=(8, 8), FETCH_MS=(1, 11)),
    "smaller_batches": _batches(BATCH=(16, 2), FETCH_MS=(3, 3)),
    "larger_batches_are_faster": _batches(BATCH=(2, 16), FETCH_MS=(1.4, 1.4)),
    "garbage_collection": _shape(
        """
        index = [[number] for number in range(150_000)]
        for number in range(1, 351):
            infer()
            if number % setting("COLLECT_EVERY") == 0:
                gc.collect()
        del index
        return 350
        """,
        COLLECT_EVERY=(350, 12),
    ),
    "leak_that_is_searched": _shape(
        """
        tracks = []
        for number in range(350):
            infer()
            tracks += range(number, number + 400)
            del tracks[: -int(setting("KEEP"))]
            max(tracks)
        return 350
        """,
        KEEP=(2000, 10**9),
    ),
    "leak_that_is_copied": _shape(
        """
        history = np.zeros((0, 6144), np.float32)
        for _ in range(350):
            infer()
            row = FRAME.reshape(1, -1)[:, :6144]
            history = np.concatenate([history[-int(setting("KEEP")) :], row])
        return 350
        """,
        KEEP=(4, 10**9),
    ),
    "work_in_atexit": _shape(
        """
        atexit.register(compute, setting("EXIT_MS"))
        for _ in range(350):
            infer()
        return 350
        """,
        EXIT_MS=(5, 450),
    ),
    "final_write": _shape(
        """
        scores = [float(infer().flat[0]) for _ in range(350)]
        with open("scores.jsonl", "w") as file:
            for number, score in enumerate(scores):
                boxes = [{"score": score, "box": n} for n in range(int(setting("BOXES")))]
                print(json.dumps({"frame": number, "boxes": boxes}), file=file)
        return 350
        """,
        BOXES=(5, 1200),
    ),
    "paced_with_no_gap": _paced((1, 4)),
    "paced_and_falls_behind": _paced((1, 16)),
    "bounded_by_time": _shape(
        """
        count, end = 0, time.perf_counter() + 0.5
        while time.perf_counter() < end:
            infer()
            compute(setting("WORK_MS"))
            count += 1
        return count
        """,
        WORK_MS=(0.5, 2),
    ),
    "one_inference": _shape(
        """
        infer(decode())
        return 1
        """,
        DECODE_MS=(300, 600),
    ),
    "three_inferences": _each_frame(3, _WORK, WORK_MS=(110, 200)),
    "model_reloaded_for_each_frame": _shape(
        """
        global session
        for _ in range(300):
            if setting("RELOAD"):
                session = load()
            infer()
        return 300
        """,
        RELOAD=(0, 1),
    ),
    "files_moved_and_a_log_appended": _shape(
        """
        for folder in ("inbox", "done"):
            os.makedirs(folder, exist_ok=True)
        for number in range(150):
            np.save(f"inbox/{number:03}.npy", FRAME)
        names = sorted(os.listdir("inbox"))
        for name in names:
            score = infer(np.load(f"inbox/{name}")).flat[0]
            compute(setting("WORK_MS"))
            with open("results.csv", "a") as log:
                print(name, score, sep=",", file=log)
            os.replace(f"inbox/{name}", f"done/{name}")
        return len(names)
        """,
        WORK_MS=(0.5, 3),
    ),
    # The slow variant has slower first frames, but its whole run is faster.
    "cache_that_pays_back": _each_frame(
        200,
        'compute((2.5 if number < 20 else 0.3) if setting("CACHE") else 1.7)',
        CACHE=(0, 1),
    ),
}
