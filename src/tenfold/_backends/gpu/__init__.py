"""One scheduler for every GPU, with a printer and a runtime for each of CUDA and WebGPU.

No group of threads ever waits for another, and only `OneShot` adds floats atomically. So results repeat, and nothing
rests on a promise of forward progress.
"""
