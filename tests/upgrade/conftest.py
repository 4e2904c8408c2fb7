from tests.support.releases import first_release  # noqa: F401
