"""The graph's part of a round: which nodes it has, when it is found anew, and from which steps."""

from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch

from grader.agent import Agent
from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.core.rounds import Round
from grader.core.task import ACHIEVED
from grader.data.experience import Experience
from grader.data.replay import Replay
from grader.exploration.behaviour import Behaviour
from grader.exploration.row_losses import RowLosses, columns_of
from grader.exploration.selection import select
from grader.exploration.task_free import TaskFreeBehaviour
from grader.exploration.with_task import TaskBehaviour
from grader.training.ascent import Ascent
from grader.training.likelihood import Likelihood, divergence
from grader.training.posterior import FEWEST_ROWS, Posterior

SETTLED = 0.9  # from this share of the run on, a policy has no time to learn to do without an input
FIXED_ROWS = 512
MOST_DOUBTED = 16  # with more causes, a sceptical search takes twenty times as long as the quick look
# Noise that is added to the model's for the edges' gradient, in units of a column's usual change. Under an
# exact law the likelihood would otherwise follow the jitter of training, and not the parents.
BLUR = 0.2
# A graph with at most this share of a dense one's parents is not looked at again until the data has tripled.
SPARSE, LOOK_AGAIN = 2 / 3, 3
WARM_ROWS = 1000  # before this, a new edge learns faster from random weights than from none


class GraphUpdates:
    """Has discovery propose a graph whenever the data has grown enough, and has the bound decide q.

    Args:
        agent: The agent whose graph it is.
        posterior: q(G), with the edges that are required or forbidden.
        experience: The steps so far.
        behaviour: How they are collected.
    """

    saved: tuple[str, ...] = ("rows_at_graph", "sparse_at", "graph_state")
    growth = 4 / 3
    ascends = True  # whether the bound may overrule discovery

    def __init__(
        self, agent: Agent, posterior: Posterior, experience: Experience, behaviour: Behaviour
    ) -> None:
        self.agent, self.posterior, self.experience, self.behaviour = agent, posterior, experience, behaviour
        self.config, self.rows_at_graph = agent.config, 0
        self.sparse_at = 0  # the rows when a quick look last found the graph far from dense
        ascends = self.ascends and self.config.graph.update == "coordinate"
        self.ascent = Ascent(agent.model, posterior) if ascends else None
        self.proposal: Graph | None = None
        self.fixed_steps: Replay | None = None  # on which the bound can be compared between rounds

    def update(self, now: Round) -> None:
        """Give the agent the graph that its networks are to learn under in the round `now`."""
        agent, experience, nodes = self.agent, self.experience, self.nodes()
        if ACHIEVED in nodes.causes.names and len(online := experience.stored.online()) < len(
            experience.stored
        ):
            experience.store(online)  # a log does not record it
            agent.replay = experience.replay
        if self.ascent is not None:
            self.ascent.begin(agent.model_graph if agent.fitted else None)
        previous = self.proposal or agent.model_graph
        graph = previous.over(nodes)
        if self.posterior.logits is not None:
            graph = self.posterior.by_gradient(nodes, previous.over(agent.task.factors).evidence)
        elif graph.effects != previous.effects or self._is_due(now):
            graph, self.rows_at_graph = self._discover(graph, now), experience.rows
            if agent.fitted and experience.rows > WARM_ROWS and not self.config.recipe.hides_inputs:
                agent.model.set_graph(previous.over(agent.task.factors).mask)
                agent.model.forget_absent()
            if self.ascent is not None:
                self.ascent.reopen(graph, experience.replay)
        self._obey(graph, now)
        self.proposal = agent.model_graph if self.ascent is not None else None

    def decide(self, now: Round) -> dict[str, float]:
        """Update q once the networks have learned in the round `now`. Returns the bound's terms, per step."""
        agent, nodes, metrics = self.agent, self.nodes(), {}
        steps = agent.unwrapped(self.behaviour.training_steps(now))
        if self.ascent is not None and self.proposal is not None:
            likelihood = Likelihood(agent, steps, agent.effects, now.ranks)
            # Weighing an edge takes a pass over the steps, which should cost less than the training did.
            tests = min(max(now.updates * self.config.model.batch // likelihood.rows, 3), now.updates)
            graph, networks, bound, rise = self.ascent.decide(self.proposal, nodes, likelihood, tests)
            self._obey(graph, now)
            self.ascent.hold(networks)
            metrics = {} if rise is None else {"bound_rise": rise / len(steps)}
            kl = self._divergence()
            metrics["log_likelihood"] = (bound + kl) / len(steps)
        else:
            if self.posterior.logits is not None and now.index <= now.schedule.last_graph_round:
                self._follow_gradient(steps, now)
            metrics["log_likelihood"], kl = self._log_likelihood(steps, now) / len(steps), self._divergence()
        if self.fixed_steps is None:
            replay = self.experience.replay
            self.fixed_steps = replay.take(slice(None, None, -(-len(replay) // FIXED_ROWS)))
        fixed = agent.unwrapped(replace(self.fixed_steps, inputs=np.nan_to_num(self.fixed_steps.inputs)))
        all_rows = now.schedule.steps + self.experience.logged_rows
        fixed_bound = self._log_likelihood(fixed, now) / len(fixed) - kl / all_rows
        return metrics | {"kl": kl / len(steps), "fixed_bound": fixed_bound}

    @property
    def graph_state(self) -> dict[str, Any]:
        """What it needs to resume, as tensors and built-in types."""
        return {
            "proposal": self.proposal and self.proposal.pack(torch.tensor),
            "fixed_steps": self.fixed_steps and self.fixed_steps.to_plain(),
            "ascent": self.ascent and self.ascent.state_dict(),
        }

    @graph_state.setter
    def graph_state(self, state: dict[str, Any]) -> None:
        self.proposal = state["proposal"] and Graph.unpack(state["proposal"])
        self.fixed_steps = state["fixed_steps"] and Replay.from_plain(state["fixed_steps"])
        if self.ascent is not None:
            self.ascent.load_state_dict(state["ascent"])

    def metrics(self) -> dict[str, float]:
        """What it adds to a round's metrics."""
        return {}

    def nodes(self) -> Factors:
        """The declared factors, and those of the others that this task turns out to need."""
        task, goal, online = self.agent.task, self.agent.goal, self.experience.replay.online()
        names = set(task.declared.causes.names) | self._outcomes(online)
        if goal is not None and goal.columns.max() >= task.states.width:
            names.add(ACHIEVED)
        return task.factors.select(names)

    def _obey(self, graph: Graph, now: Round) -> None:
        """Make `graph` the agent's. Late in the run, a policy that collects its steps keeps its inputs."""
        agent, policy, behaviour = self.agent, self.agent.policy, self.behaviour
        settled = (
            now.progress >= SETTLED and isinstance(behaviour, TaskBehaviour) and not behaviour.planner_acts()
        )
        reads = policy.reads.clone() if policy is not None and settled else None
        agent.set_graph(agent.completed(graph, self.posterior.forbidden[:, -1]))
        if policy is not None and reads is not None:
            policy.set_reads(policy.reads.maximum(reads))

    def _follow_gradient(self, steps: Replay, now: Round) -> None:
        agent, posterior, nodes = self.agent, self.posterior, self.nodes()
        factors, free = agent.task.factors, posterior.free(nodes)
        likelihood = Likelihood(agent, steps, agent.model_graph.effects_among(factors), now.ranks, blur=BLUR)
        gains = likelihood.gains(agent.model_graph.over(factors).probability, free)
        posterior.climb(gains, free, self.config.graph.learning_rate)
        graph = posterior.by_gradient(nodes, np.where(free, gains, np.nan))
        # From here on the networks learn under one graph, and can no longer be asked about another.
        final = now.index == now.schedule.last_graph_round
        self._obey(graph if final else replace(graph, info={"decided_by": "bound"}), now)

    def _log_likelihood(self, steps: Replay, now: Round) -> float:
        """Its mean under q. Where discovery alone decides, the model knows only the likeliest graph."""
        agent, graph = self.agent, self.agent.model_graph.over(self.agent.task.factors)
        likelihood = Likelihood(agent, steps, agent.effects, now.ranks, FIXED_ROWS)
        return float(
            likelihood.expected(graph.probability if graph.info.get("decided_by") else graph.mask).sum()
        )

    def _divergence(self) -> float:
        """KL(q || p) over the free edges into states, in nats."""
        graph, free = self.agent.model_graph.over(self.agent.task.factors), self.posterior.free(self.nodes())
        return float(
            (divergence(graph.probability, self.posterior.prior) * free)[:, self.agent.effects].sum()
        )

    def _outcomes(self, online: Replay) -> set[str]:
        reward, terminated = (factor.name for factor in self.agent.task.factors.outcome)
        if len(online) and self.agent.task.goals is None:
            return {terminated} if self.agent.reward else {reward, terminated}
        return {terminated} if online.terminated.any() else set()

    def _discover(self, previous: Graph, now: Round) -> Graph:
        agent, settings = self.agent, self.config.discovery
        find = partial(
            self.posterior.by_evidence,
            agent.unwrapped(self.experience.replay),
            previous,
            now.device,
            now.ranks,
        )
        # In a densely coupled body, discovery misses weak true edges, which imagined steps then exploit.
        most, rows = self.config.graph.dense_parents, self.experience.rows
        doubts = settings.sceptical and settings.build().reads_sceptical
        may_be_dense = len(previous.causes) > most and rows >= LOOK_AGAIN * self.sparse_at
        if doubts and most and may_be_dense and agent.policy and not agent.task.categorical:
            lenient = find(settings.model_copy(update={"sceptical": False}))
            if (density := self.posterior.density(lenient)) > 1:
                return self.posterior.obeying_rules(_with_all_ancestors(lenient), self.nodes())
            if len(previous.causes) > MOST_DOUBTED:
                return lenient
            self.sparse_at = rows if density <= SPARSE else 0
        return find()

    def _is_due(self, now: Round) -> bool:
        if share := self.config.recipe.offline_share:
            return now.index < share * now.schedule.rounds <= now.index + 1
        rows, settings = self.experience.rows, self.config.graph
        if settings.every:
            due = now.index % settings.every == 0
        else:
            due = rows >= (settings.growth or GraphUpdates.growth) * self.rows_at_graph
        return rows > self.rows_at_graph and (due or now.is_last)


class TaskFreeGraphUpdates(GraphUpdates):
    """In exploring, the graph has no reward, is found less often, and starts again after a change."""

    behaviour: TaskFreeBehaviour
    saved = (*GraphUpdates.saved, "discovery_seconds")
    growth = 4
    ascends = False
    discovery_seconds = 0.0

    def update(self, now: Round) -> None:
        experience = self.experience
        if max(experience.since) >= now.schedule.steps_by(now.index) > 0:  # a law changed in this round
            self.rows_at_graph = 0
        if information := self.behaviour.helpers.get("masked"):
            rates = [
                self.config.model.learning_rate * now.rate_scale(update) for update in range(now.updates)
            ]
            steps = columns_of(self.agent, experience.current(held_out=False))
            information.learn(steps, rates, now.generator("mask", shared=True))
        super().update(now)

    def metrics(self) -> dict[str, float]:
        return {"discovery_seconds": self.discovery_seconds}

    def _outcomes(self, online: Replay) -> set[str]:
        """Only the reward could tell a goal task's failures from successes, so its endings are left out."""
        task = self.agent.task
        return {task.factors.outcome[1].name} if task.goals is None and online.terminated.any() else set()

    def _discover(self, previous: Graph, now: Round) -> Graph:
        start = perf_counter()
        if information := self.behaviour.helpers.get("masked"):
            held_out = columns_of(self.agent, self.experience.current(held_out=True))
            found = now.ranks.gather(information.graph(held_out, self.config.explore.threshold))[0]
            graph = self.posterior.obeying_rules(found, self.nodes())
        else:
            graph = self.posterior.by_evidence(
                self.agent.unwrapped(self._selected_steps(now)), previous, now.device, now.ranks
            )
        self.discovery_seconds += perf_counter() - start
        return graph

    def _selected_steps(self, now: Round) -> Replay:
        agent, settings, steps = self.agent, self.config.explore, self.experience.current()
        kind = settings.selection or ("gradient" if self.config.discovery.build().needs_few_rows else "none")
        count = max(FEWEST_ROWS, round(settings.rows * (len(steps) if settings.rows < 1 else 1)))
        if kind == "none" or count >= len(steps):
            return steps
        losses = RowLosses(agent.predictor(), self.config.model.loss)
        generator = now.generator("rows", shared=True)
        chosen = select(
            kind if agent.fitted else "uniform", count, losses, columns_of(agent, steps), generator
        )
        return steps.take(chosen.cpu().numpy())

    def _is_due(self, now: Round) -> bool:
        experience, settings, last = self.experience, self.config.graph, now.schedule.last_graph_round
        if settings.every or self.agent.task.categorical:  # there, rare events count and discovery is cheap
            return super()._is_due(now)
        if not now.index and settings.file:
            return False
        origin = max(experience.since) + experience.logged_rows  # the rows before the latest change
        rows, left = experience.rows - origin, now.schedule.steps_by(last + 1) - experience.env_steps
        grown = rows >= (settings.growth or self.growth) * (self.rows_at_graph - origin)
        return now.index == last or (grown and not 0 < left < rows / 2)


def _with_all_ancestors(graph: Graph) -> Graph:
    """Every ancestor of a factor becomes a doubtful parent. What has no path to it still has no edge."""
    added = np.zeros_like(graph.mask)
    for index, parents in enumerate(graph.mask.T):
        added[:, index] = (
            np.isin(graph.causes, list(graph.ancestors(np.array(graph.causes)[parents]))) & ~parents
        )
    note = "cannot tell", "an ancestor in a densely coupled system"
    marks = {(graph.causes[cause], graph.effects[effect]): note for cause, effect in np.argwhere(added)}
    probability = np.where(added, np.nextafter(graph.threshold, 1), graph.probability)
    return replace(graph, probability=probability, marks={**graph.marks, **marks})
