"""Reads one container of a Kubernetes manifest. Only the file is read: no cluster is contacted."""

from matrix.spec.deployments.kubernetes.manifest import (
    is_manifest,
    needs_rendering,
    split_manifest_reference,
)
from matrix.spec.deployments.kubernetes.reader import read_kubernetes

__all__ = ["is_manifest", "needs_rendering", "read_kubernetes", "split_manifest_reference"]
