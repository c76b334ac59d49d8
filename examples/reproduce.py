"""Remake a table of docs/results.md. `--help` says how, and the code is in the folder reproduce/."""

from reproduce.command_line import main

if __name__ == "__main__":
    main()
