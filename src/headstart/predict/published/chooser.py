"""What EWA-LL and EWA-TL share: a user's representations, and the weights over them."""

from typing import Any, Self

from headstart.predict.published.account import Account
from headstart.predict.published.representations import Maps, Representations
from headstart.storage.records import from_plain


class Chooser:
    _maps: Representations
    _account: Account

    @property
    def representations(self) -> dict[str, Any]:
        """The feature maps in use, with the fitted copies of transformers."""
        return dict(self._maps.maps)

    @property
    def weights(self) -> dict[str, float]:
        """Each representation's probability on the next task."""
        return self._account.named(self._account.weights())

    def _maps_for(self, x: Any) -> Representations:
        return self._maps if self._account.n_tasks else self._maps.fitted_to(x)

    def _state(self, summary: dict[str, Any]) -> dict[str, Any]:
        """The summary is stored for a reader who lacks the user's code."""
        return {"representations": self._maps.state(), "account": self._account, "summary": summary}

    @classmethod
    def _restored(cls, state: dict[str, Any], representations: Maps | None) -> Self:
        model = cls.__new__(cls)
        model._account = from_plain(Account, state["account"])
        model._maps = Representations.restore(
            representations, state["representations"], in_use=model._account.n_tasks > 0
        )
        return model
