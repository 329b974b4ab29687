"""The formulas and programs that docs/performance.md reports on, and their inputs."""
