"""Reads registry logins, and skips any credential helper that is missing or locked."""

import warnings
from typing import Any

from docker import auth, credentials

_HELPER_ERRORS = (credentials.StoreError, ValueError, LookupError)


class _CredentialHelper:
    """A credential helper that records a failure and then behaves as if it had no logins."""

    def __init__(self, name: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.store: Any = credentials.Store(name)
        self.has_failed = False

    def get(self, server: Any) -> Any:
        try:
            return self.store.get(server)
        except credentials.CredentialsNotFound:
            raise
        except _HELPER_ERRORS as error:
            self.has_failed = True
            raise credentials.CredentialsNotFound from error

    def list(self) -> Any:
        try:
            return self.store.list()
        except _HELPER_ERRORS:
            self.has_failed = True
            return {}


class RegistryLogins(auth.AuthConfig):
    """The SDK's login configuration, in which a broken credential helper cannot fail a build.

    The SDK queries every helper before every build, although most builds need no login.
    """

    def __init__(self, configured: dict[str, Any]) -> None:
        super().__init__(configured)
        self._helpers: dict[str, _CredentialHelper] = {}

    def _get_store_instance(self, name: str) -> Any:
        return self._helpers.setdefault(name, _CredentialHelper(name))


def login_advice(api: Any) -> str:
    """Returns the advice to show after a registry has denied access."""
    helpers = getattr(api._auth_configs, "_helpers", {}).values()
    if broken := next((helper for helper in helpers if helper.has_failed), None):
        state = "failed, and may be locked" if broken.store.exe else "is not installed"
        return (
            f"No login was sent, since {broken.store.program} {state}. Repair this credential "
            "helper, or remove it from Docker's config.json and run `docker login`."
        )
    return "If the repository is private, run `docker login`."
