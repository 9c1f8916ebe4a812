"""A user's credential_provider, such as one for IAM or Entra ID."""

from redis.credentials import CredentialProvider

from conqueue.store.errors import NoCredentials


class Credentials(CredentialProvider):
    """Asks the user's provider at each new connection. Its failure counts as an outage."""

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        try:
            return self._provider.get_credentials()
        except Exception as error:  # it is the user's code
            failure = NoCredentials(f"{type(error).__name__}: {error}")
        raise failure  # with no cause: the Cluster's client reports the first cause of a chain
