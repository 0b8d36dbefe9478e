"""Each cloud's usual variables and profiles, where obstore does not read them itself."""

import os
from collections.abc import Set
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from ckptd.errors import MirrorError

# botocore renews what is about to expire whenever it is asked.
_ASK_AGAIN = timedelta(minutes=10)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# By obstore's name: that of the `az` command's variable, and that in a connection string.
_AZURE = {
    "account_name": ("AZURE_STORAGE_ACCOUNT", "AccountName"),
    "account_key": ("AZURE_STORAGE_KEY", "AccountKey"),
    "sas_key": ("AZURE_STORAGE_SAS_TOKEN", "SharedAccessSignature"),
    "endpoint": ("AZURE_STORAGE_SERVICE_ENDPOINT", "BlobEndpoint"),
}


class Amazon:
    """Credentials, region and endpoint as the `aws` command finds them."""

    def __init__(self, url: str) -> None:
        self._endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), None)
        self._region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        self._credentials: Any = None
        self._client: Any = None
        # botocore takes longer to import than a small save takes to fetch.
        config = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
        has_keys = all(map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")))
        if not has_keys or os.path.isfile(config):
            self._read_profile(url)

    @cached_property
    def _session(self) -> Any:
        import botocore.session

        return botocore.session.get_session()

    def _read_profile(self, url: str) -> None:
        from botocore.exceptions import BotoCoreError

        try:
            profile = self._session.get_scoped_config()
            self._credentials = self._session.get_credentials()
        except BotoCoreError as error:
            # Some of its errors quote what they could not read.
            cause = f"the profile {self._session.profile or 'default'}: {type(error).__name__}"
            raise MirrorError(f"the mirror {url} has no credentials from {cause}") from None
        if self._credentials is None:
            raise MirrorError(
                f"the mirror {url} has no credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and"
                " AWS_SECRET_ACCESS_KEY"
            )
        services = self._session.full_config.get("services", {}).get(profile.get("services"), {})
        endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
        self._endpoint = self._endpoint or endpoint
        self._region = self._region or profile.get("region")

    def options(self) -> dict[str, Any]:
        """obstore reads keys in the environment itself."""
        given: dict[str, Any] = {"endpoint": self._endpoint, "region": self._region}
        given["credential_provider"] = self._credentials and self._current
        return {name: value for name, value in given.items() if value}

    def _current(self) -> dict[str, Any]:
        from botocore.credentials import RefreshableCredentials
        from botocore.session import get_session

        # Keys in a file do not renew themselves, and people paste new ones in.
        if not isinstance(self._credentials, RefreshableCredentials):
            self._credentials = get_session().get_credentials() or self._credentials
        frozen = self._credentials.get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + _ASK_AGAIN,
        }

    def abort_uploads(self, bucket: str, names: Set[str]) -> None:
        """S3 keeps and bills the parts of an unfinished upload, and obstore cannot list them."""
        from botocore.exceptions import ClientError

        self._client = self._client or self._session.create_client(
            "s3", region_name=self._region or "us-east-1", endpoint_url=self._endpoint
        )
        prefix = os.path.commonpath(list(names))
        lister = self._client.get_paginator("list_multipart_uploads")
        pages = lister.paginate(Bucket=bucket, Prefix=prefix)
        # A policy may allow objects and not this, which must not stop the mirror.
        with suppress(ClientError):
            for upload in (each for page in pages for each in page.get("Uploads", ())):
                if upload["Key"] in names:
                    self._client.abort_multipart_upload(
                        Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )


def azure_options(url: str) -> dict[str, Any]:
    pairs = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    connection = dict(pair.partition("=")[::2] for pair in pairs)
    found = {
        name: value
        for name, (variable, part) in _AZURE.items()
        if (value := connection.get(part) or os.environ.get(variable))
    }
    if "account_name" not in found and "AZURE_STORAGE_ACCOUNT_NAME" not in os.environ:
        raise MirrorError(
            f"the mirror {url} has no account; set AZURE_STORAGE_CONNECTION_STRING, or"
            " AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY"
        )
    return found
