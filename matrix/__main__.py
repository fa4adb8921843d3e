"""The entry point of the command. Signal handlers are installed before any slow import."""

from matrix import interrupts


def main() -> None:
    interrupts.defer_interrupts()
    interrupts.install_stop_handlers()
    from matrix.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
