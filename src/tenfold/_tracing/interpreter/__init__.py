"""Interpreting a function's syntax tree while a trace is recorded."""
