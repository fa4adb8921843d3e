"""Lists the flags of `docker run` and `podman run`, and separates the flags from the image."""

import re

from matrix.errors import MatrixError

_SHORT_FLAGS = {
    "a": "attach",
    "c": "cpu-shares",
    "d": "detach",
    "e": "env",
    "h": "hostname",
    "i": "interactive",
    "l": "label",
    "m": "memory",
    "p": "publish",
    "P": "publish-all",
    "q": "quiet",
    "t": "tty",
    "u": "user",
    "v": "volume",
    "w": "workdir",
}
# The flags that take no value.
SWITCHES = (
    *("detach", "disable-content-trust", "init", "interactive", "no-healthcheck", "privileged"),
    *("oom-kill-disable", "publish-all", "quiet", "read-only", "rm", "sig-proxy", "tty"),
    "use-api-socket",
    # These switches exist only in Podman.
    *("env-host", "http-proxy", "no-hostname", "no-hosts", "passwd", "read-only-tmpfs", "replace"),
    *("rmi", "tls-verify", "unsetenv-all"),
)
# These flags have no effect on what runs in the container.
IRRELEVANT_FLAGS = (
    *("attach", "cidfile", "detach", "detach-keys", "interactive", "label", "label-file", "name"),
    *("pull", "quiet", "replace", "restart", "rm", "sig-proxy", "tty", "no-healthcheck"),
)
UNSUPPORTED_FLAGS = re.compile(
    r"add-host|annotation|(blkio|cap|device|dns|health|log|stop|cpu-rt)-.*|cgroup-parent|cgroupns"
    r"|cpu-(count|percent|shares)|cpuset-mems|dns|domainname|expose|group-add|hostname|ip6?|ipc"
    r"|io-max(bandwidth|iops)|isolation|kernel-memory|link(-local-ip)?|mac-address"
    r"|memory-(reservation|swap|swappiness)|net(work)?(-alias)?|oom-score-adj|pid|pids-limit"
    r"|platform|publish|storage-opt|sysctl|userns|uts|volume-driver|volumes-from"
    # These flags exist only in Podman.
    r"|arch|authfile|cert-dir|cgroup-conf|cgroups|chrootdirs|(conmon-)?pidfile|creds|decryption-key"
    r"|env-merge|[gu]idmap|(group|passwd)-entry|hooks-dir|hosts-file|hostuser|image-volume|init-path"
    r"|os|personality|pod(-id-file)?|preserve-fds?|rdt-class|requires|retry(-delay)?|sdnotify"
    r"|seccomp-policy|secret|shm-size-systemd|sub[gu]idname|systemd|timeout|tz|umask|unsetenv|variant"
)
Flags = list[tuple[str, str]]


def is_true(value: str) -> bool:
    """Returns the truth of a switch or a mount option. An empty value is true."""
    return value.lower() not in ("0", "f", "false")


def _with_plain_dashes(word: str) -> str:
    """Restores the hyphens of a flag, which word processors and blogs turn into a dash."""
    if not (match := re.fullmatch(r"-?[–—−]-?([\w-]+)(=.*)?", word, re.DOTALL)):
        return word
    is_short = re.fullmatch(rf"[diPqt]*[{''.join(_SHORT_FLAGS)}]", match[1]) and match[1] != "ip"
    return f"{'-' if is_short else '--'}{match[1]}{match[2] or ''}"


def split_flags(arguments: list[str]) -> tuple[Flags, list[str]]:
    """Returns the flags by their long names, and the remaining words: the image and its command."""
    words = list(arguments)
    flags: Flags = []
    while words and (word := _with_plain_dashes(words[0])).startswith("-"):
        del words[0]
        if word == "--":
            break
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
        else:
            name, has_value = _SHORT_FLAGS.get(word[1:2], word[:2]), word[2:]
            value = has_value.removeprefix("=")
            if name in SWITCHES and has_value and has_value[0] != "=":
                words.insert(0, f"-{value}")
                value = ""
        if name not in SWITCHES and not has_value:
            if not words:
                raise MatrixError(f"--{name[:40]} has no value. Give a value, and then the image.")
            value = words.pop(0)
        flags.append((name, value))
    return flags, words


def includes_image(words: list[str]) -> bool:
    try:
        return bool(split_flags(words)[1])
    except MatrixError:
        return False
