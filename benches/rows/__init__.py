"""The rows, one file a topic. `run.py` finds every file here."""
