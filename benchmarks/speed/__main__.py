"""Time the default fits."""

from .default_fits import main

if __name__ == "__main__":
    main()
