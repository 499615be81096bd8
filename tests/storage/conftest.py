import uuid

import pytest


@pytest.fixture(scope="module")
def open_store(tmp_path_factory):
    """Starts a store's server when a test first needs it."""
    from support import stores  # here, since the core's tests run without its libraries

    opened = {}
    with pytest.MonkeyPatch.context() as patch:
        stores.keep_to_this_machine(patch)
        stores.make_small_and_quick(patch)

        def get(kind):
            if kind not in opened:
                opened[kind] = stores.OPENERS[kind](patch, tmp_path_factory.mktemp(kind))
            return opened[kind]

        yield get
        for store in opened.values():
            if store.server:
                store.server.close()


@pytest.fixture
def store(request, open_store):
    """An empty folder in the kind of store that the test is parametrized with."""
    whole = open_store(request.param)
    yield whole.under(uuid.uuid4().hex)
    if whole.server:
        whole.server.heal()
