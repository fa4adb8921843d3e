"""Checks whether two servers gave the same responses, and describes any difference."""
