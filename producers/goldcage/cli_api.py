"""What `goldcage run` may use of the client, besides its public names.

It is apart from server_api.py, which loads Redis's library. It may change in any release.
"""

from goldcage import Action, Client, Job


def submit_for_most_output(client: Client, action: Action) -> Job:
    """Submits the action, wishing for as large a `max_output` as the policy gives freely.

    The wish is no part of the action, so it changes neither what a key names nor the risk.
    """
    return Job(client._backend, client._backend.submit(action, most_output=True))
