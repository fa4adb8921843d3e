class Progress:
    """Hears what is going on. This one says nothing; the command line has one that prints."""

    def status(self, text: str) -> None:
        """What is happening now; the next status replaces it."""

    def note(self, text: str) -> None:
        """Something that should stay on the screen."""
