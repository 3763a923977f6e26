"""`python -m jmvn`."""

from jmvn.cli import main

if __name__ == "__main__":
    main()
