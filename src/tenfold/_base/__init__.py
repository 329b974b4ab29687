"""Errors, options, dtypes and facts about the machine."""
