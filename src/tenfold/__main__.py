"""`python -m tenfold`, which is the same as the `tenfold` command."""

from tenfold._features.run.command import main

if __name__ == "__main__":
    main()
