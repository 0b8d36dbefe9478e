"""The commands and their output. No decisions are made here."""

import gc

# At Python's default of 700, the collector walks new modules and a long run's records again and
# again. This is set here so that it comes before the command's first import.
gc.set_threshold(50_000)
