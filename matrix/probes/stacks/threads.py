"""Divides a launch's elapsed time among the stacks of all its threads and processes.

The time belongs to the main thread. While the main thread waits, the time belongs to the threads
and processes that work. An idle thread therefore gets no time, and the parts add up to the whole.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from matrix.protocol import SampledFrame, StackSamples, ThreadStacks
from matrix.results.stacks import Stack, StackFrame

# A thread that sleeps or reads at one line in this share of its samples is only waiting.
_IDLE_SHARE = 0.95
# These files of the standard library only start other code, and differ between Python versions.
_LAUNCHERS = ("runpy.py", "importlib/", "zipimport.py")
# A thread whose innermost frame is in one of these files waits for another thread or process.
_WAITING_FILES = (
    *("threading.py", "selectors.py", "subprocess.py", "multiprocessing/connection.py"),
    *("multiprocessing/synchronize.py", "multiprocessing/popen_fork.py"),
)
# A wait inside these files is counted in the function that called them.
_WAITING_HELPERS = (
    *_WAITING_FILES,
    *("queue.py", "socket.py", "ssl.py", "concurrent/", "multiprocessing/"),
)
_STARTERS = ("threading.py", "multiprocessing/process.py")
_POOLS = (
    "concurrent/futures/thread.py",
    "concurrent/futures/process.py",
    "multiprocessing/pool.py",
)
# These files of the runner only wrap the work's calls, so the time below them is the work's time.
_WRAPPERS = ("program/hooks/", "program/imports.py")

_Frames = list[SampledFrame]
_Counts = defaultdict[Stack, float]


def _is_standard(frame: SampledFrame, files: tuple[str, ...]) -> bool:
    return frame["origin"] == "standard" and frame["file"].startswith(files)


def _frames_of_the_work(frames: _Frames) -> _Frames | None:
    """Removes matrix's frames. Returns None if matrix has interrupted the work for its own task."""
    # A forked process still has the stack on which its parent created it.
    forks = [i for i, f in enumerate(frames) if _is_standard(f, ("multiprocessing/popen_fork.py",))]
    is_fork = forks and any(f["name"].endswith("_bootstrap") for f in frames[forks[-1] :])
    frames = frames[forks[-1] + 1 :] if is_fork else frames
    outside_standard = [frame for frame in frames if frame["origin"] != "standard"]
    if outside_standard and (innermost := outside_standard[-1])["origin"] == "matrix":
        if all(frame["origin"] == "matrix" for frame in outside_standard):
            return []
        if not innermost["file"].startswith(_WRAPPERS):
            return None
    return [f for f in frames if f["origin"] != "matrix" and not _is_standard(f, _LAUNCHERS)]


def _stored_stack(frames: _Frames, stored: dict[int, StackFrame]) -> Stack:
    stack: list[StackFrame] = []
    for frame in frames:
        if id(frame) not in stored:
            is_own_code = frame["origin"] == "own"
            stored[id(frame)] = StackFrame.model_validate({**frame, "is_own_code": is_own_code})
        # A comprehension has its function's name, and its own frame only before Python 3.12.
        if stack and (stack[-1].name, stack[-1].file) == (frame["name"], frame["file"]):
            stack.pop()
        stack.append(stored[id(frame)])
    return tuple(stack)


@dataclass
class _SampledThread:
    """One thread's samples, by whether the thread worked or waited."""

    processes: list[int]
    is_main: bool = False
    samples: int = 0
    working: _Counts = field(default_factory=lambda: defaultdict(float))
    # The thread waited at a line that it hardly ever leaves, or outside the user's own code.
    idle: _Counts = field(default_factory=lambda: defaultdict(float))
    # The thread waited in the middle of a task.
    waiting: _Counts = field(default_factory=lambda: defaultdict(float))


def _is_task(frames: _Frames) -> bool:
    """Returns whether a pool or a framework has called the code, such as a request's handler."""
    if frames[-1]["origin"] != "standard" and any(_is_standard(f, _POOLS) for f in frames):
        return True
    return any(
        callee["origin"] == "own" != caller["origin"] and not _is_standard(caller, _STARTERS)
        for caller, callee in itertools.pairwise(frames)
    )


def _with_callers_restored(
    stacks: list[tuple[list[int], int]], frames: _Frames
) -> list[tuple[list[int], int]]:
    """Gives each incomplete stack of a thread the most frequent callers of its outermost function.

    A generator that yields while py-spy reads the stack loses the link to its caller.
    """
    keys = [(frame["file"], frame["name"]) for frame in frames]
    roots = {keys[s[0]] for s, _ in stacks if s and frames[s[0]]["name"] != "<module>"}
    callers: defaultdict[tuple[str, str], Counter[tuple[int, ...]]] = defaultdict(Counter)
    for stack, count in stacks:
        for depth, index in enumerate(stack):
            if keys[index] in roots and keys[index] != keys[stack[0]]:
                callers[keys[index]][tuple(stack[:depth])] += count
    restored = []
    for stack, count in stacks:
        seen = set()
        while stack and (root := keys[stack[0]]) in callers and root not in seen:
            seen.add(root)
            stack = [*callers[root].most_common(1)[0][0], *stack]
        restored.append((stack, count))
    return restored


def _read_thread(
    thread: ThreadStacks, all_frames: _Frames, stored: dict[int, StackFrame]
) -> _SampledThread:
    result = _SampledThread(thread["processes"], samples=sum(n for _, n in thread["stacks"]))
    stacks = _with_callers_restored(thread["stacks"], all_frames)
    at_line: Counter[int] = Counter()
    for indexes, count in filter(lambda entry: entry[0], stacks):
        at_line[indexes[-1]] += count
        root = all_frames[indexes[0]]
        result.is_main |= root["name"] == "<module>" or _is_standard(root, ("runpy.py",))
    for indexes, count in stacks:
        frames = _frames_of_the_work([all_frames[index] for index in indexes])
        if frames is None:
            continue
        if not frames:
            result.idle[()] += count
            continue
        call = "wait" if _is_standard(frames[-1], _WAITING_FILES) else frames[-1]["call"]
        while call and frames[1:] and _is_standard(frames[-1], _WAITING_HELPERS):
            frames.pop()
        never_leaves = at_line[indexes[-1]] >= _IDLE_SHARE * result.samples and not _is_task(frames)
        has_own_code = any(frame["origin"] == "own" for frame in frames)
        is_only_standard = all(frame["origin"] == "standard" for frame in frames)
        if call and (never_leaves or is_only_standard or (call == "wait" and not has_own_code)):
            counts = result.idle
        else:
            counts = result.waiting if call == "wait" else result.working
        counts[_stored_stack(frames, stored)] += count
    return result


def _main_threads(threads: list[_SampledThread]) -> list[_SampledThread]:
    """Returns the main threads of the outermost processes that run the work's Python code."""
    running = [t for t in threads if t.is_main and (t.working or t.waiting or any(t.idle))]
    pids = {pid for thread in running for pid in thread.processes[-1:]}
    return [thread for thread in running if pids.isdisjoint(thread.processes[:-1])]


def divide_elapsed_time(samples: StackSamples) -> dict[Stack, float]:
    """Returns the samples of each stack. The empty stack has the time without a stack."""
    stored: dict[int, StackFrame] = {}
    threads = [_read_thread(thread, samples["frames"], stored) for thread in samples["threads"]]
    main = _main_threads(threads)
    helpers = [thread for thread in threads if all(thread is not other for other in main)]
    # The worker lives through the whole recording, so its samples count the elapsed time.
    elapsed = max((thread.samples for thread in threads), default=0)
    outside: dict[Stack, float] = {(): max(0.0, elapsed - sum(thread.samples for thread in main))}
    main_waits = [outside, *(counts for t in main for counts in (t.waiting, t.idle))]
    unassigned = sum(sum(counts.values()) for counts in main_waits)
    result: _Counts = defaultdict(float)

    def assign(groups: list[dict[Stack, float]], limit: float) -> float:
        total = sum(sum(counts.values()) for counts in groups)
        for counts in groups if total and limit > 0 else ():
            for stack, count in counts.items():
                result[stack] += count * min(1, limit / total)
        return min(total, limit)

    assign([thread.working for thread in main], float("inf"))
    unassigned -= assign([thread.working for thread in helpers], unassigned)
    unassigned -= assign([thread.waiting for thread in helpers], unassigned)
    assign(main_waits, unassigned)
    if waited := samples["waited_seconds"]:
        # The wait has no stack of the work, and the timed launches did not have it.
        result[()] = max(0, result[()] - elapsed * waited / samples["seconds"])
    return {stack: count for stack, count in result.items() if count}
