from tests.support.agent_fixtures import anyio_backend as anyio_backend
from tests.support.agent_fixtures import found as found
from tests.support.agent_fixtures import offline as offline
from tests.support.agent_fixtures import pair as pair
from tests.support.agent_fixtures import sessions as sessions
from tests.support.agent_fixtures import shared as shared
from tests.support.agent_fixtures import tenant as tenant
