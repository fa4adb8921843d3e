"""Implements the `git` setting: reads a repository, and exports its commits into the cache."""
