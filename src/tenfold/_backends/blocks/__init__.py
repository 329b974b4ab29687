"""Copying and multiplying many blocks of unequal shapes, from tables. One piece of native code serves every shape."""
