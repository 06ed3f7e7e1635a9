"""Entry point for `python -m cref_cli` and `torchrun -m cref_cli`."""

from cref_cli.main import main

if __name__ == "__main__":
    main()
