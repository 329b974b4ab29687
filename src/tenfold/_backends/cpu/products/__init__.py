"""Blocked products: any reduction of a function of one operand's rows and another's columns."""
