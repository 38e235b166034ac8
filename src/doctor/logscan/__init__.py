"""Finds known messages, facts and the last traceback in the text of a log."""
