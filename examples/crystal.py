"""Grow a crystal from random walkers, and draw it with a glow. This is plain NumPy: `python crystal.py picture.png`."""

import math
import sys

import numpy as np
from PIL import Image


class Crystal:
    def __init__(self, size, seed=0):
        self.age = np.zeros((size, size))  # when each cell joined, or 0
        self.centre = size // 2
        self.age[self.centre, self.centre] = self.count = 1
        self.radius = 1.0
        self.rng = np.random.default_rng(seed)

    def touches(self, x, y):
        return self.age[x - 1, y] + self.age[x + 1, y] + self.age[x, y - 1] + self.age[x, y + 1] > 0

    def add_walker(self):
        """Release a walker outside the crystal, and let it wander until it sticks or strays."""
        angle = 2 * math.pi * self.rng.random()
        x, y = (self.radius + 3) * math.cos(angle), (self.radius + 3) * math.sin(angle)
        while (distance := math.hypot(x, y)) < 3 * self.radius + 10:
            row, column = self.centre + round(x), self.centre + round(y)
            if distance < self.radius + 3 and self.touches(row, column):
                self.count += 1
                self.age[row, column] = self.count
                self.radius = max(self.radius, distance)
                return
            step, angle = max(1.0, distance - self.radius - 3), 2 * math.pi * self.rng.random()
            x, y = x + step * math.cos(angle), y + step * math.sin(angle)


size = int(sys.argv[2]) if len(sys.argv) > 2 else 320
crystal = Crystal(size)
while crystal.radius < 0.45 * size - 6:
    crystal.add_walker()

solid = (crystal.age > 0).astype(float)
glow = solid.copy()
for _ in range(size // 2):
    around = glow[:-2, 1:-1] + glow[2:, 1:-1] + glow[1:-1, :-2] + glow[1:-1, 2:]
    glow[1:-1, 1:-1] = np.maximum(0.249 * around, solid[1:-1, 1:-1])

age = crystal.age / crystal.count
colours = np.stack([solid * (1 - 0.7 * age), 0.3 * glow**2 + 0.7 * solid, 0.6 * glow + 0.4 * age], axis=2)
Image.fromarray((255 * colours).astype(np.uint8)).save(sys.argv[1] if len(sys.argv) > 1 else "crystal.png")
print(f"{crystal.count} cells, radius {crystal.radius:.6f}, glow {glow.sum():.6f}")
