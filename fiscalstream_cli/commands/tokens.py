"""Making, listing and revoking the tokens of the API and the console."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

import typer

import fiscalstream
from fiscalstream import tax_ids
from fiscalstream.models import Role, Token
from fiscalstream.times import write_time
from fiscalstream_cli import output

app = typer.Typer()
tokens_app = typer.Typer(no_args_is_help=True, help="Who may use the API and the console, and what they see.")
app.add_typer(tokens_app, name="tokens", rich_help_panel="Operate")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Of a person or a program, such as ana or till-01.")]


@tokens_app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help="A reader reads, an operator also acts, an admin also manages tokens.")],
    issuers: Annotated[
        list[str] | None,
        typer.Option("--issuer-tax-id", metavar="CNPJ|CPF", help="Show only this issuer. Repeat it for several."),
    ] = None,
    only_app: Annotated[str | None, typer.Option("--app", help="Show only this TF Fiscal application.")] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DATE", help="Its last day in Brasília, as YYYY-MM-DD, or an ISO 8601 time.")
    ] = None,
    json: output.Json = False,
) -> None:
    """Make a token, and print it this once."""
    from fiscalstream_cli.operating import tokens

    wanted = {"name": name, "role": role, "issuer_tax_ids": issuers, "app": only_app, "expires_at": expires}
    made = asyncio.run(tokens.create(fiscalstream.load_settings(), wanted))
    if json:
        output.print_json(made.model_dump(mode="json"))
    else:
        print(made.token)
        output.remark(f"Made the token {made.name}. Keep it now: it cannot be shown again.")


@tokens_app.command("list")
def list_tokens(json: output.Json = False) -> None:
    """List the tokens that are not revoked."""
    from fiscalstream_cli.operating import tokens

    found = asyncio.run(tokens.listed(fiscalstream.load_settings()))
    if json:
        for token in found:
            output.print_json(token.model_dump(mode="json"))
    elif found:
        output.print_table(("name", "role", "issuers", "app", "expires", "made", "by"), map(_row, found))
    else:
        output.console().print("There is no token but API_TOKEN.")


@tokens_app.command()
def revoke(name: Name) -> None:
    """Revoke a token, and end its requests and console sessions on every worker."""
    from fiscalstream_cli.operating import tokens

    asyncio.run(tokens.revoke(fiscalstream.load_settings(), name))
    output.remark(f"Revoked {name}. No worker honours it after 5 s.")


def _row(token: Token) -> tuple[object, ...]:
    issuers, expires = ", ".join(map(tax_ids.formatted, token.issuer_tax_ids)), "never"
    if token.expires_at:
        expires = write_time(token.expires_at) + (" (expired)" if token.expires_at <= datetime.now(UTC) else "")
    made = write_time(token.created_at)
    return token.name, token.role, issuers or "all", token.app or "all", expires, made, token.created_by
