"""Defines the interface through which long operations report their progress."""


class Progress:
    """Receives progress messages and discards them. The command line's subclass prints them."""

    def status(self, text: str) -> None:
        """Reports what is happening now. The next status replaces this status."""

    def note(self, text: str) -> None:
        """Reports a message that should stay on the screen."""
