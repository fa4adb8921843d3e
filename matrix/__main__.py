"""Where the command starts. It imports nothing slow until a signal can be handled."""

from matrix import interrupts


def main() -> None:
    interrupts.defer_interrupts()
    interrupts.install_stop_handlers()
    from matrix.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
