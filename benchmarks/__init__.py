"""Long simulations and timings. Run each from the checkout: python -m benchmarks.FOLDER.NAME."""
