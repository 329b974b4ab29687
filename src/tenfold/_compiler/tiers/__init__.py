"""Moving a running function between Python and native code, and deciding when to compile it."""
