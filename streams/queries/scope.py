"""What a caller may see: one app or all, and some issuers or all."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from fiscalstream.lifecycle.books import BookId, issuer_of
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.access_key import issuer_in


@dataclass(frozen=True)
class Scope:
    """None stands for all. Beside tax ids, `issuers` may hold companies, as `books.stand_in_for` names them."""

    app: str | None = None
    issuers: frozenset[str] | None = None

    @classmethod
    def of(cls, app: str | None, issuers: Collection[str] | None) -> Self:
        return cls(app, None if issuers is None else frozenset(issuers))

    def as_json(self) -> dict[str, Any]:
        """The arguments of `of`."""
        return {"app": self.app, "issuers": None if self.issuers is None else sorted(self.issuers)}

    def includes(self, other: "Scope") -> bool:
        has_issuers = self.issuers is None or (other.issuers is not None and other.issuers <= self.issuers)
        return has_issuers and self.app in (None, other.app)

    def has(self, app: str, issuer: str | None) -> bool:
        return self.app in (None, app) and self.has_issuer(issuer)

    def has_issuer(self, issuer: str | None) -> bool:
        return self.issuers is None or issuer in self.issuers

    def has_key(self, key: str | None) -> bool:
        return self.issuers is None or issuer_in(key) in self.issuers

    def has_action(self, app: str, issuers: list[str]) -> bool:
        """An action about no issuer, such as a dead letter's dismissal, needs a token that sees all issuers."""
        return all(self.has(app, issuer) for issuer in issuers) if issuers else self.has(app, None)

    def has_book(self, name: str) -> bool:
        book = BookId.named(name)
        return self.has(book.app, book.issuer)

    def has_document(self, document: State) -> bool:
        """A document is shown whole or not at all, so the scope must include the issuer of each of its keys."""
        others = document["other_keys"]
        return self.has(document["app"], issuer_of(document)) and all(self.has_key(o["access_key"]) for o in others)


EVERYTHING = Scope()
