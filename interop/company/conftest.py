import pytest
from office import TOKENS


@pytest.fixture
def start_nodes(start_server, tmp_path):
    """Gives `start_nodes(database_url, MACP_NAME="value", ...)`, which gives two nodes' URLs."""

    def start_nodes(url, **more):
        shared = {"MACP_KEYS_DIR": str(tmp_path / "keys"), "MACP_AUTH_TOKENS_JSON": TOKENS, **more}
        return [start_server(MACP_DATABASE_URL=url, **shared).http_url for _ in range(2)]

    return start_nodes
