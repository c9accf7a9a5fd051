"""`python -m ptxjit`."""

from ptxjit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
