from tests.support.fuse_fixtures import no_earlier_threads  # noqa: F401
