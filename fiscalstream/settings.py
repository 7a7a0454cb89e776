"""Settings, from the environment, then `.env`, then secret files, then a running `fiscalstream dev`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from fiscalstream import limits, variables
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.variables import PREFIX as PREFIX

MIB = 1024 * 1024
DEV_ENV = Path(".fiscalstream/dev.env")
_LOCATIONS = tuple(PREFIX + name for name in ("KAFKA_", "TOPIC_PREFIX", "API_URL", "INGRESS_URL", "ARCHIVE_URL"))
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:]+\]|[\w.-]+):\d{1,5}")
_HOST = re.compile(r"(\[[0-9a-f:]+\]|[a-z0-9_.-]+)(:\d{1,5})?")
_ARCHIVE_URL = re.compile(r"file:///[^?#]*|s3://[\w.-]+(/[^?#]*)?")
_CALLBACK_TOKEN = re.compile(r"[!-~]{0,256}")  # TF Fiscal's rule
_ENCRYPTED_OR_LOOPBACK = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")
_SASL_EXTENSION = re.compile(r"[A-Za-z]+=[ -~]+")  # RFC 7628
_PASSWORD_LOGIN = ("kafka_sasl_username", "kafka_sasl_password")
# By SASL mechanism, the settings that it needs.
_LOGINS = {
    "PLAIN": _PASSWORD_LOGIN,
    "SCRAM-SHA-256": _PASSWORD_LOGIN,
    "SCRAM-SHA-512": _PASSWORD_LOGIN,
    "OAUTHBEARER": ("kafka_oauth_token_url", "kafka_oauth_client_id", "kafka_oauth_client_secret"),
    "AWS_MSK_IAM": ("kafka_aws_region",),
}
_SASL_PREFIXES = ("kafka_sasl_", "kafka_oauth_", "kafka_aws_")

Compression = Literal["gzip", "none", "zstd"]
Environment = Literal["production", "test"]
Url = Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


class AppSettings(BaseModel):
    """One TF Fiscal application."""

    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True, hide_input_in_errors=True)

    secret: SecretStr
    """The application's `app_secret`. The ingress needs at least one; workers need none."""
    token: SecretStr | None = None
    """The callback token. If set, `token` or `x-token` must match, and a wrong secret loses nothing."""
    previous_secret: SecretStr | None = None
    """Also accepted, for rotation."""
    previous_token: SecretStr | None = None
    """Also accepted, for rotation."""
    environment: Environment = "production"
    """`production`, or `test` for an app whose test notes (`tpAmb` 2) are to count as real ones. Needs no secret."""

    @field_validator("token", "previous_token")
    @classmethod
    def _is_a_callback_token(cls, token: SecretStr | None) -> SecretStr | None:
        """TF Fiscal could never send any other, so no delivery would match it."""
        if token and not _CALLBACK_TOKEN.fullmatch(token.get_secret_value()):
            raise ValueError("TF Fiscal allows only visible ASCII characters, with no spaces, and at most 256")
        return token


class Settings(BaseSettings):
    """Use `load_settings`, which reads `.env` and secret files too and reports a mistake in one line."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        use_attribute_docstrings=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    kafka_bootstrap: str = "127.0.0.1:9092"
    """`host:port[,host:port]`."""
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."""
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = None
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `AWS_MSK_IAM`."""
    kafka_sasl_username: str | None = None
    """The user, for `PLAIN` and `SCRAM`."""
    kafka_sasl_password: SecretStr | None = None
    """That user's password."""
    kafka_oauth_token_url: Url | None = None
    """For `OAUTHBEARER`: the token endpoint, which is asked with the client credentials grant."""
    kafka_oauth_client_id: str | None = None
    """The OAuth client."""
    kafka_oauth_client_secret: SecretStr | None = None
    """That client's secret."""
    kafka_oauth_scope: str | None = None
    """The scopes to ask for, with spaces between them."""
    kafka_oauth_audience: str | None = None
    """The audience to ask for, where the endpoint wants one."""
    kafka_oauth_extensions: str | None = None
    """SASL extensions to send with the token: `name=value[,name=value]`."""
    kafka_oauth_ca_file: FilePath | None = None
    """PEM certificates that vouch for the token endpoint, in place of the public authorities'."""
    kafka_aws_region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$")
    """For `AWS_MSK_IAM`: the cluster's region, such as `sa-east-1`."""
    kafka_ca_file: FilePath | None = None
    """PEM certificates that vouch for the brokers, in place of the system's."""
    kafka_cert_file: FilePath | None = None
    """The client's PEM certificate, for mutual TLS."""
    kafka_key_file: FilePath | None = None
    """That certificate's unencrypted PEM key, unless the certificate's file holds it."""
    topic_prefix: str = Field("fiscalstream", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """Names the topics and the workers' consumer group."""
    partitions: int = Field(12, ge=1, le=limits.PARTITIONS)
    """Used when the topics are created, and permanent. Also the most workers that can share the load."""
    replication_factor: int | None = Field(None, ge=1)
    """3, or the number of brokers if fewer. From 3 on, two replicas must be in sync."""
    compression: Compression = "gzip"
    """Of what is written to the public topics: `gzip`, `none`, or `zstd`, which not every Kafka client can read."""
    standby_replicas: int = Field(1, ge=0)
    """Other workers that keep a copy of each partition, ready to take it over."""
    session_timeout: float = Field(10, ge=6, le=300)
    """Seconds before a silent worker's partitions move."""
    stall_timeout: float = Field(300, ge=5)
    """Seconds without progress on a backlog before a worker fails `/healthz` and exits."""
    advertised_url: Url | None = None
    """Where other workers reach this one. By default from `--host` and `--port`."""
    api_token: SecretStr | None = None
    """A worker's own token, which is an admin's. For the commands and the client, any [token](access.md)."""
    api_url: Url = "http://127.0.0.1:6066"
    """Where commands and the Python client find a worker."""
    ingress_url: Url = "http://127.0.0.1:8080"
    """Where `send` and `doctor` find an ingress."""
    spool_mib: float = Field(1024, gt=0)
    """The most that an ingress holds on disk while Kafka is away."""
    quarantine_mib: float = Field(256, gt=0)
    """The most that an ingress holds in quarantine, apart from the spool."""
    mask_email_addresses: bool = False
    """`true` stores addresses in `email.*` events as `***@domain`: for the ingress, `import`, `spool` and `restore`."""
    offline_overdue_hours: float = Field(24, gt=0, le=24 * 366)
    """Hours after its issue at which an offline NFC-e is overdue."""
    no_answer_minutes: float = Field(30, gt=0, le=60 * 24 * 366)
    """Minutes after its submission at which an expected document with no result needs attention."""
    archive_url: str | None = None
    """Where the XML and PDF files are kept: `file:///an/absolute/path` or `s3://bucket/path`."""
    archive_hosts: str = "api.v2.tffiscal.com"
    """The hosts whose links the archiver follows: `host[:port][,host[:port]]`. With no port, only by https."""
    secrets_dir: Path = Path("/run/secrets")
    """A directory of files, each named like a setting and holding its value."""
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    """`DEBUG`, `INFO`, `WARNING` or `ERROR`."""
    apps: dict[str, AppSettings] = Field(default_factory=dict)
    """Those that have a secret here."""
    test_apps: frozenset[str] = frozenset()
    """Those whose environment is `test`, with a secret or without."""

    @model_validator(mode="before")
    @classmethod
    def _environment_needs_no_secret(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Only the ingress is given secrets, and others need an app's environment."""
        apps = {name: dict(app) for name, app in values.get("apps", {}).items()}
        tests = {name for name, app in apps.items() if app.get("environment") == "test"}
        alone = [{"environment": environment} for environment in get_args(Environment)]
        with_secret = {name: app for name, app in apps.items() if app not in alone}
        return values | {"apps": with_secret, "test_apps": tests.union(values.get("test_apps", ()))}

    @field_validator("kafka_security_protocol", "kafka_sasl_mechanism", "log_level", mode="before")
    @classmethod
    def _in_upper_case(cls, value: object) -> object:
        return value.upper() if isinstance(value, str) else value

    @field_validator("compression", mode="before")
    @classmethod
    def _in_lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("kafka_bootstrap")
    @classmethod
    def _addresses(cls, value: str) -> str:
        addresses = [address.strip() for address in value.split(",")]
        if not all(map(_ADDRESS.fullmatch, addresses)):
            raise ValueError("write it as host:port[,host:port], with no scheme")
        return ",".join(addresses)

    @field_validator("archive_url")
    @classmethod
    def _a_directory_or_a_bucket(cls, value: str | None) -> str | None:
        if value is not None and not _ARCHIVE_URL.fullmatch(value):
            raise ValueError("write file:///an/absolute/path or s3://bucket/path")
        return value

    @field_validator("archive_hosts")
    @classmethod
    def _hosts(cls, value: str) -> str:
        hosts = [host.strip().lower() for host in value.split(",")]
        if not all(map(_HOST.fullmatch, hosts)):
            raise ValueError("write it as host[:port][,host[:port]], with no scheme and no wildcard")
        return ",".join(hosts)

    @field_validator("kafka_oauth_extensions")
    @classmethod
    def _sasl_extensions(cls, value: str | None) -> str | None:
        if value is None:
            return None
        pairs = [pair.strip() for pair in value.split(",")]
        if not all(map(_SASL_EXTENSION.fullmatch, pairs)):
            raise ValueError("write it as name=value[,name=value], with only letters in a name")
        return ",".join(pairs)

    @model_validator(mode="after")
    def _login_is_consistent(self) -> Self:
        """Credentials that would be ignored are a mistake, and one that may send data in the clear."""
        protocol = f"{PREFIX}KAFKA_SECURITY_PROTOCOL is {self.kafka_security_protocol}"
        given = [name for name, value in self if name.startswith(_SASL_PREFIXES) and value is not None]
        if not self.kafka_security_protocol.startswith("SASL"):
            if given:
                raise ValueError(f"{PREFIX}{given[0].upper()} is set but {protocol}: make it SASL_SSL")
            return self
        if self.kafka_sasl_mechanism is None:
            raise ValueError(f"{protocol}, so set {PREFIX}KAFKA_SASL_MECHANISM")
        mechanism = f"{PREFIX}KAFKA_SASL_MECHANISM is {self.kafka_sasl_mechanism}"
        needed = _LOGINS[self.kafka_sasl_mechanism]
        for name in needed:
            if name not in given:
                raise ValueError(f"{mechanism}, so set {PREFIX}{name.upper()}")
        for name in given:
            is_optional = self.kafka_sasl_mechanism == "OAUTHBEARER" and name.startswith("kafka_oauth_")
            if not (is_optional or name in ("kafka_sasl_mechanism", *needed)):
                raise ValueError(f"{PREFIX}{name.upper()} is set but {mechanism}, which does not use it: unset it")
        if self.kafka_aws_region and self.kafka_security_protocol != "SASL_SSL":
            raise ValueError(f"{mechanism} but {protocol}: make it SASL_SSL")
        if self.kafka_oauth_token_url and not _ENCRYPTED_OR_LOOPBACK.match(self.kafka_oauth_token_url):
            raise ValueError(f"{PREFIX}KAFKA_OAUTH_TOKEN_URL would send the client's secret in the clear: use https")
        return self

    @model_validator(mode="after")
    def _tls_is_consistent(self) -> Self:
        """Certificates that the protocol would ignore are a mistake, and one that sends data in the clear."""
        protocol = f"{PREFIX}KAFKA_SECURITY_PROTOCOL is {self.kafka_security_protocol}"
        for name in ("kafka_ca_file", "kafka_cert_file", "kafka_key_file"):
            if getattr(self, name) and not self.kafka_security_protocol.endswith("SSL"):
                raise ValueError(f"{PREFIX}{name.upper()} is set but {protocol}: make it SSL or SASL_SSL")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError(f"{PREFIX}KAFKA_KEY_FILE is set, so set {PREFIX}KAFKA_CERT_FILE")
        return self

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _source(given_variables())

    def required_api_token(self) -> str:
        if self.api_token is None:
            raise NeedsOperatorError(f"{PREFIX}API_TOKEN is not set: set it to the query API's secret token")
        return self.api_token.get_secret_value()


BY_APP = ("apps", "test_apps")  # the fields that come from the APPS__<APP>__* variables
_NAMES = [PREFIX + name.upper() for name in Settings.model_fields if name not in BY_APP]
_NAMES += [f"{PREFIX}APPS__<APP>__{name.upper()}" for name in AppSettings.model_fields]


def load_settings(*, follow_dev: bool = True, **overrides: Any) -> Settings:
    """Raises NeedsOperatorError, naming the setting but never its value.

    What is not set comes from a `fiscalstream dev` that runs in this directory, unless a setting points
    anywhere else. A service passes `follow_dev=False`, so that it never runs on generated secrets.
    """
    try:
        return Settings(**(_with_dev(overrides) if follow_dev else overrides))
    except ValidationError as invalid:
        error = min(invalid.errors(include_input=False), key=lambda error: error["type"] == "missing")
        name, message = PREFIX + "__".join(map(str, error["loc"])).upper(), error["msg"]
        message = message.removeprefix("Value error, ")
        if error["type"] == "missing":
            raise NeedsOperatorError(f"{name} is not set or is empty: set it") from None
        raise NeedsOperatorError(f"{name} is not valid: {message}" if error["loc"] else message) from None


def points_elsewhere(given: Mapping[str, object], dev: Mapping[str, str]) -> list[str]:
    """The variables that name another Kafka, prefix, worker, ingress or archive than those of `fiscalstream dev`."""
    return [name for name, value in given.items() if name.startswith(_LOCATIONS) and value != dev.get(name)]


def _with_dev(overrides: dict[str, Any]) -> dict[str, Any]:
    given = given_variables()
    try:
        dev = variables.saved(DEV_ENV, _NAMES)
    except OSError:  # another user's, or just removed
        return overrides
    if not dev or points_elsewhere(given | {PREFIX + name.upper(): v for name, v in overrides.items()}, dev):
        return overrides
    return _source(dev | given)() | overrides


def _source(given: Mapping[str, str]) -> EnvSettingsSource:
    source = EnvSettingsSource(Settings)
    source.env_vars = {name.lower(): value for name, value in given.items()}
    return source


def given_variables() -> dict[str, str]:
    """Every setting that has a value, by its full name."""
    return variables.given(_NAMES, Settings.model_fields["secrets_dir"].default)
