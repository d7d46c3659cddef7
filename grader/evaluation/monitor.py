"""Scoring a run as it goes. Nothing here reaches the learning."""

from collections.abc import Mapping
from typing import Any

from grader.agent import Agent
from grader.control.model_errors import prediction_errors
from grader.core.factors import squared
from grader.core.graph import Graph
from grader.core.rounds import Round
from grader.data.experience import Experience
from grader.data.replay import Replay
from grader.evaluation.off_policy import estimate_return
from grader.evaluation.prediction_test import prediction_test_sets
from grader.evaluation.recording import film
from grader.evaluation.scoring import score_phases
from grader.evaluation.truth import true_graph_of
from grader.logs.for_learning import LoggedSteps
from grader.reports.episode import Film
from grader.rollout.making import EnvMaker

Slots = Mapping[int, Mapping[str, Any]]


class Monitor:
    """Scores the graph after every round, and the agent after some.

    Args:
        agent: The agent that is learning.
        make: Makes its environment; None if there is none.
    """

    saved: tuple[str, ...] = ()

    def __init__(self, agent: Agent, make: EnvMaker | None) -> None:
        self.agent, self.make = agent, make
        self.truth: Graph | None = true_graph_of(make, agent.task) if make else None

    def measure(self, now: Round, experience: Experience, slots: Slots) -> dict[str, float]:
        """Score the agent at the end of a round.

        Args:
            now: The round.
            experience: The run's steps so far.
            slots: Where each training environment stands.

        Returns:
            Metrics for the round's row.
        """
        agent, episodes = self.agent, now.schedule.episodes_after(now.index + 1)
        metrics: dict[str, float] = {"edges": len(agent.graph.edges)} if agent.fitted else {}
        if agent.fitted and self.truth is not None:
            metrics |= {key: agent.graph.compare(self.truth)[key] for key in ("shd", "f1")}
        if self.make is not None and not agent.aimless and episodes:
            metrics |= score_phases(
                agent, self.make, episodes, now.is_last, now.ranks, experience.longest_episode
            )
        return metrics

    def findings(self, experience: Experience, slots: Slots) -> dict[str, Any]:
        """What the summary holds besides the last metrics, given the final `experience` and `slots`."""
        return {"outliers": experience.outliers} if experience.outliers else {}

    def film(self) -> Film | None:
        """One test episode, if there is one to show."""
        return film(self.agent, self.make) if self.make and not self.agent.aimless else None


class ExplorationMonitor(Monitor):
    """Also measures the prediction error on a fixed set of steps, and keeps every graph."""

    saved = ("graphs",)

    def __init__(self, agent: Agent, make: EnvMaker) -> None:
        super().__init__(agent, make)
        self.test_sets = prediction_test_sets(agent, make)
        self.graphs: list[dict[str, Any]] = []  # each new graph, with the step at which it came

    def measure(self, now: Round, experience: Experience, slots: Slots) -> dict[str, float]:
        agent, test_set, metrics = self.agent, self.test_sets[self._stage(slots)], {}
        self.truth = test_set.truth
        if agent.fitted:
            metrics["prediction_error"] = test_set.error(agent)
            edges = sorted(map(list, agent.graph.edges))
            if not self.graphs or self.graphs[-1]["edges"] != edges:
                self.graphs.append({"env_steps": experience.env_steps, "edges": edges})
        if test_set.noise_floor is not None:
            metrics["noise_floor"] = float(test_set.noise_floor)
        if now.is_last or now.schedule.episodes_after(now.index + 1):
            # For zero-shot use. The next round learns the goal again, without the test.
            agent.learn_goal(agent.goal_test, experience.success_ends_episode)
            agent.refresh()
        return super().measure(now, experience, slots) | metrics

    def findings(self, experience: Experience, slots: Slots) -> dict[str, Any]:
        own = {
            "stage": self._stage(slots),
            "changed_at": sorted({step for step in experience.since if step > 0}),
        }
        return super().findings(experience, slots) | {key: value for key, value in own.items() if value}

    def _stage(self, slots: Slots) -> int:
        """The step at which the environment last changed its laws."""
        taken = max((slot["steps"] for slot in slots.values()), default=0)
        return max(step for step in self.test_sets if not step or step < taken)


class HeldOutMonitor(Monitor):
    """Scores a model that was fitted to a log, and lets an agent estimate its own return.

    Args:
        agent: The agent that is learning.
        held_out: The steps that the model does not learn from at first.
        outlying_rows: The log's rows that were left out for their faulty readings.
        logged: All of the log's steps.
    """

    saved = ("scores",)

    def __init__(self, agent: Agent, held_out: Replay, outlying_rows: list[int], logged: LoggedSteps) -> None:
        super().__init__(agent, None)
        self.held_out, self.outlying_rows, self.logged = held_out, outlying_rows, logged
        self.scores: dict[str, Any] = {}

    def measure(self, now: Round, experience: Experience, slots: Slots) -> dict[str, float]:
        if len(experience.stored) + len(self.held_out) <= len(self.logged.steps):  # they are still held out
            self.scores = self._score()
        return super().measure(now, experience, slots)

    def findings(self, experience: Experience, slots: Slots) -> dict[str, Any]:
        found = {"rows": len(self.logged.steps) - len(self.outlying_rows)} | (self.scores or self._score())
        if self.agent.has_objective and self.agent.config.evaluation.episodes != 0:
            found["estimate"] = estimate_return(self.agent, self.logged)
        return found | (
            {"outliers": [{"row": row} for row in self.outlying_rows]} if self.outlying_rows else {}
        )

    def _score(self) -> dict[str, Any]:
        steps, errors = self.held_out, {}
        forecast = self.agent.forecast(steps.inputs)
        for factor in self.agent.task.present.declared.state:
            columns = list(factor.columns)
            gaps = [guess[:, columns] - steps.next_states[:, columns] for guess in (forecast, steps.states)]
            if factor.type == "categorical":
                metric, scores = "error rate", [gap.any(1).mean() for gap in gaps]
            else:
                metric, scores = "rmse", [squared(gap, factor.levels).mean() ** 0.5 for gap in gaps]
            errors[factor.name] = {"metric": metric, "error": float(scores[0]), "baseline": float(scores[1])}
        return {
            "held_out": errors,
            "prediction_error": float(prediction_errors(self.agent, steps, forecast).mean()),
        }
