"""What an agent works out from its knowledge when it is first needed."""

from collections.abc import Mapping
from typing import Any, Self

from grader.control.caution import Caution
from grader.control.knowledge import Knowledge
from grader.control.questions import Questions
from grader.control.routes import Routes


class Reasoner(Knowledge):
    """Knowledge, with its calibration, its routes and its caution.

    Attributes:
        overfit: For each state column, how many times wider its errors were on a log's held-out steps.
        follows_routes: Whether its policy is led to far goals by way of near ones.
    """

    overfit: list[float] | None = None
    follows_routes = False

    @property
    def questions(self) -> Questions:
        """`rollout` and `counterfactual` on flat rows."""
        return self.cached("questions", lambda: Questions(self, self.overfit))

    @property
    def routes(self) -> Routes | None:
        """The routes that lead it to far goals, if it follows any."""
        follows = self.follows_routes and self.config.planner.routes
        return self.cached("routes", lambda: Routes.of(self)) if follows else None

    @property
    def caution(self) -> Caution | None:
        """What keeps its plans and values to the data, if it learned from a log alone."""
        applies = self.config.log and self.fitted and self.has_objective
        return self.cached("caution", lambda: Caution(self)) if applies else None

    def to_plain(self) -> dict[str, Any]:
        """All but the replay, as tensors and built-in types."""
        return super().to_plain() | {"overfit": self.overfit, "follows_routes": self.follows_routes}

    def restore(self, plain: Mapping[str, Any]) -> Self:
        """Take on `plain`, a result of `to_plain`."""
        self.overfit, self.follows_routes = plain.get("overfit"), plain.get("follows_routes", False)
        return super().restore(plain)
