"""Fine-tune and score a language model with no search. `--help` says how, and the code is in the folder reproduce/."""

from reproduce.backbone_alone import main

if __name__ == "__main__":
    main()
