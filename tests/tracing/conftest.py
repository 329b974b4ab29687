from tests.support.fuse_fixtures import large, no_earlier_threads, shape, tiny, unoptimised  # noqa: F401
