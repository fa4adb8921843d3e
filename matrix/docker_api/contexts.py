"""Docker's contexts. The SDK finds none until there is a config.json beside them."""

import hashlib
import json
import os
from pathlib import Path

from matrix.errors import MatrixError


def current_context() -> str:
    from docker.context.config import get_current_context_name

    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name())


def find_context(name: str) -> tuple[str, dict[str, str]] | None:
    """Its address, and the variables that name its certificates."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    key = hashlib.sha256(name.encode()).hexdigest()
    about, certificates = folder / "meta" / key / "meta.json", folder / "tls" / key / "docker"
    if not about.is_file():
        return None
    try:
        endpoint = json.loads(about.read_bytes())["Endpoints"]["docker"]
        address = str(endpoint["Host"])
    except (ValueError, LookupError, TypeError) as error:
        raise MatrixError(f"{about} is damaged. Create the context '{name}' again.") from error
    verifies = "" if endpoint.get("SkipTLSVerify") else "1"
    secure = {
        "DOCKER_CERT_PATH": str(certificates),
        "DOCKER_TLS": "1",
        "DOCKER_TLS_VERIFY": verifies,
    }
    return address, secure if certificates.is_dir() else dict.fromkeys(secure, "")
