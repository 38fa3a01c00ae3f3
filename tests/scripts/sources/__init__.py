"""Cases for the importer: `.pt2` archives, with eager PyTorch as the oracle."""
