"""Compare distilgpt2 with and without a search. `--help` says how, and the code is in the folder reproduce/."""

from reproduce.compare_with_backbone import main

if __name__ == "__main__":
    main()
