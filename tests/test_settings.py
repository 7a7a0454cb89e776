import pytest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings, load_settings


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        b"FISCALSTREAM_APPS__SHOP__SECRET=a$b${c}#d",
        b"\xef\xbb\xbfFISCALSTREAM_APPS__SHOP__SECRET=a$b${c}#d\r\nOTHER=1\r\n",
        b'# the shop\n\nexport FISCALSTREAM_APPS__SHOP__SECRET = "a$b${c}#d"  # from the console\n',
        b"  fiscalstream_apps__shop__secret='a$b${c}#d'\t\nsomebody else's line\n",
    ],
)
def test_a_dotenv_works_as_people_save_it(tmp_path, saved):
    (tmp_path / ".env").write_bytes(saved)
    assert load_settings().apps["shop"].secret.get_secret_value() == "a$b${c}#d"


def test_the_environment_wins_over_dotenv_and_that_over_secret_files(tmp_path, monkeypatch):
    (tmp_path / "secrets").mkdir()
    for name in ("API_TOKEN", "APPS__SHOP__SECRET", "APPS__SHOP__TOKEN"):
        (tmp_path / "secrets" / f"fiscalstream_{name.lower()}").write_text("file\n")
    (tmp_path / ".env").write_text(
        "FISCALSTREAM_SECRETS_DIR=secrets\nFISCALSTREAM_API_TOKEN=x\nFISCALSTREAM_APPS__SHOP__TOKEN=env"
    )
    monkeypatch.setenv("FISCALSTREAM_API_TOKEN", "shell")
    settings = load_settings()
    secrets = settings.api_token, settings.apps["shop"].token, settings.apps["shop"].secret
    assert [secret.get_secret_value() for secret in secrets] == ["shell", "env", "file"]
    assert "shell" not in repr(settings)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("APPS__SHOP__TOKEN=hunter2\nFISCALSTREAM_APPS__SHOP__SECRET=' '", "APPS__SHOP__SECRET is not set or is empty"),
        ("APPS__SHOP__TOKN=hunter2", "did you mean FISCALSTREAM_APPS__SHOP__TOKEN"),
        ("APPS_SHOP_SECRET=hunter2", "did you mean FISCALSTREAM_APPS__<APP>__SECRET"),
        ("KAFKA_BOOTSRAP=hunter2", "did you mean FISCALSTREAM_KAFKA_BOOTSTRAP"),
        ("APPS__SHOP__TOKEN: hunter2", "line 2 of .env"),
        ("APPS__SHOP__TOKEN:hunter2", "line 2 of .env"),
        ("API_TOKEN:hunter2==", "did you mean FISCALSTREAM_API_TOKEN"),
        ("KAFKA_PORT=9093", "FISCALSTREAM_KAFKA_PORT is not a setting"),
        ("API_TOKEN='hunter2", "line 2 of .env"),
        ("PARTITIONS=hunter2", "FISCALSTREAM_PARTITIONS is not valid"),
        ("SESSION_TIMEOUT=5", "greater than or equal to 6"),
        ("KAFKA_BOOTSTRAP=kafka://hunter2:9092", "host:port"),
        ("KAFKA_SASL_PASSWORD=hunter2", "make it SASL_SSL"),
        ("KAFKA_SECURITY_PROTOCOL=sasl_ssl", "set FISCALSTREAM_KAFKA_SASL_MECHANISM"),
        ("COMPRESSION=hunter2", "FISCALSTREAM_COMPRESSION is not valid"),
        *[
            (f"APPS__SHOP__SECRET=s\nFISCALSTREAM_APPS__SHOP__{name}='{token}'", f"SHOP__{name} is not valid.*ASCII")
            for name in ("TOKEN", "PREVIOUS_TOKEN")
            for token in ("hunter2 x", "hunter2\tx", "hunter2ç", "hunter2\x7f", "hunter2".ljust(257, "x"))
        ],
        ("APPS__SHOP__ENVIRONMENT=hunter2", "SHOP__ENVIRONMENT is not valid"),
        ("ARCHIVE_URL=s3://key:hunter2@bucket", "FISCALSTREAM_ARCHIVE_URL is not valid"),
        ("ARCHIVE_URL=file://hunter2", "file:///an/absolute/path"),
        ("ARCHIVE_HOSTS=https://hunter2", "no scheme"),
        ("SECRETS_DIR=hunter2", "is not a directory"),
    ],
)
def test_a_mistake_is_one_line_that_names_it_and_never_the_value(tmp_path, line, said):
    (tmp_path / ".env").write_text(f"\nFISCALSTREAM_{line}\n")
    with pytest.raises(NeedsOperatorError, match=said) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value).lower()
    assert "\n" not in str(raised.value)


def test_a_callback_token_may_have_any_visible_ascii_character_and_256_of_them():
    token = bytes(range(0x21, 0x7F)).decode().ljust(256, "x")
    assert load_settings(apps={"shop": {"secret": "s", "token": token}}).apps["shop"].token.get_secret_value() == token


def test_settings_made_in_code_do_not_show_a_refused_token_either():
    with pytest.raises(ValueError, match="ASCII") as raised:
        Settings(apps={"shop": {"secret": "s", "token": "hunter2 x"}})
    assert "hunter2" not in str(raised.value)


def test_a_dotenv_saved_as_utf16_is_refused_by_name(tmp_path):
    (tmp_path / ".env").write_text("FISCALSTREAM_API_TOKEN=x", "utf-16")
    with pytest.raises(NeedsOperatorError, match="save it as UTF-8"):
        load_settings()


def test_the_variables_that_kubernetes_adds_are_no_mistake(monkeypatch):
    for name in ("PORT", "INGRESS_SERVICE_HOST", "WORKER_SERVICE_PORT_HTTP", "INGRESS_PORT_8080_TCP_ADDR"):
        monkeypatch.setenv(f"FISCALSTREAM_{name}", "tcp://x")
    assert load_settings().partitions == 12


def test_an_apps_environment_needs_no_secret(monkeypatch):
    for name, value in {"A__ENVIRONMENT": "test", "B__ENVIRONMENT": "test", "B__SECRET": "s", "C__SECRET": "s"}.items():
        monkeypatch.setenv(f"FISCALSTREAM_APPS__{name}", value)
    settings = load_settings()
    assert (set(settings.apps), settings.test_apps) == ({"b", "c"}, {"a", "b"})
