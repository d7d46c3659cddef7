"""Every setting of a run, with its default. A field's docstring is its help text."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from grader.config.methods import METHODS, Method, current_name
from grader.config.plugin_points import BONUSES, MECHANISMS, PLANNERS
from grader.core.errors import unknown
from grader.core.plugins import Options
from grader.core.settings import Settings
from grader.discovery.settings import DiscoverySettings

Share = Annotated[float, Field(ge=0, le=1)]
MAX_STEPS = 100_000_000
# The Trainer's arguments that change what is learned, and not only where.
STEPPING = ("gradient_clip_val", "gradient_clip_algorithm", "accumulate_grad_batches")


class FactorSettings(Settings):
    state: dict[str, int | list[int]] = {}
    """Names for columns of the flat observation, such as {position: [0, 1], speed: 2}."""
    action: dict[str, int | list[int]] = {}
    """Names for columns of the flat action."""
    unpack: dict[str, PositiveInt] = {}
    """The variables in a packed Discrete observation, most significant first, such as {row: 5, column: 4}."""


class GraphSettings(Settings):
    file: str | None = None
    """A graph.json to train with."""
    fingerprint: str | None = None
    """Of that file's edges; filled in so that an edited graph makes another run."""
    fixed: bool = True
    """Keep that graph; if false, it is only the start."""
    require: list[tuple[str, str]] = []
    """Edges that are always present, as [[cause, effect], ...]."""
    forbid: list[tuple[str, str]] = []
    """Edges that are never present."""
    update: Literal["coordinate", "gradient", "search"] = "coordinate"
    """How q learns: discovery proposes and the bound decides; by gradient on the bound alone; or from
    discovery alone (the default if you name a discovery.method, and what exploring does for coordinate)."""
    samples: Annotated[int, Field(ge=0, le=64)] = 4
    """Graphs drawn from q, over which plans are averaged while an edge is doubtful; 0 uses the likeliest."""
    every: PositiveInt | None = None
    """Rounds between coordinate updates (default: whenever the data has grown by graph.growth)."""
    growth: Annotated[float, Field(gt=1)] | None = None
    """The factor by which the data grows between coordinate updates (default: 4/3; in exploring, 4)."""
    dense_parents: NonNegativeInt = 5
    """Where a factor has on average more parents than this, and more than half of all causes, training makes
    all its ancestors its parents; 0 never does."""
    learning_rate: PositiveFloat = 0.2
    """The size of the edges' natural gradient steps, where graph.update is gradient."""


class ModelSettings(Settings):
    mechanism: Annotated[str, BeforeValidator(MECHANISMS.name_of)] = "mlp"
    """Each factor's network: mlp, gru (over its parents), pooled (their maximum), or your own
    grader.models.Mechanism as MODULE:CLASS."""
    options: Options = {}
    """Keywords for the constructor of the mechanism's class."""
    width: Annotated[int, Field(gt=0, le=4096)] = 64
    """Hidden units in each factor's network."""
    shared: Annotated[int, Field(ge=0, le=2)] = 0
    """Hidden layers, from the first on, whose weights all factors share."""
    loss: Literal["nll", "mse"] = "nll"
    """For continuous columns: the Gaussian negative log-likelihood, or half the squared error."""
    ensemble: Annotated[int, Field(gt=0, le=64)] | None = None
    """Members, each fitted to its own bootstrap sample (default: 3; 1 in exploring, on a log, or where all is
    categorical)."""
    learning_rate: PositiveFloat = 0.01
    """Adam's rate at the start."""
    batch: Annotated[int, Field(gt=0, le=65_536)] = 128
    """Rows in each gradient step, all ranks together."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay."""
    noise_decay: NonNegativeFloat = 3000
    """Further decay of a mechanism's weights: this, times its noise's share of variance, over the rows."""
    rare_share: Share = 0.1
    """Prioritised sampling gives about this share of a batch to each kind of rare categorical change."""
    thresholds: bool = True
    """Find the bounds past which episodes always end, in place of leaving them to a network."""
    share_objects: bool = True
    """Give each class of objects one mechanism and one set of edges, unless you change the mechanism."""
    local_graphs: bool = True
    """Find the contexts in which a factor rests or a parent is idle, and make the model obey them."""
    changes: Literal["all", "slow"] | None = None
    """Which continuous columns with a self edge are predicted as changes (default: all; slow in exploring
    and where graph.update is gradient)."""


class PlannerSettings(Settings):
    name: Annotated[str | None, BeforeValidator(PLANNERS.name_of)] = None
    """search, cem, mppi, shooting, or your own grader.planners.Planner as MODULE:CLASS (default: search if
    states and actions are categorical; else cem, or for a reward mppi among offsets to the policy)."""
    options: Options = {}
    """Keywords for the constructor of the planner's class, such as {elite_share: 0.2}."""
    samples: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """Plans in each iteration; for search, model steps at each depth (default: 700; for search with no goal,
    2,800; for cem and mppi, 64 with a value, else 128)."""
    iterations: PositiveInt | None = None
    """Refits of cem and mppi (default: 2 with a value, else 3)."""
    horizon: Annotated[int, Field(gt=0, le=1000)] | None = None
    """Steps to look ahead (default: the time limit, up to 100 for search, 4 with a value, else 30)."""
    commit: PositiveInt | None = None
    """Most steps to follow a plan that keeps coming true (default: all for search, else horizon / 5)."""
    tolerance: NonNegativeFloat = 0.1
    """A continuous column this many standard deviations from its forecast calls for a new plan."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Weight of each later step."""
    value: bool = True
    """End plans on the learned value, so that they see past their horizon."""
    particles: Annotated[int, Field(ge=0, le=10_000)] = 6
    """Sampled trajectories on which a plan of cem or mppi must beat the policy; 0 follows every plan. In
    pets, those on which every plan is scored."""
    caution: NonNegativeFloat | None = None
    """A plan must beat the policy by this times the particles' standard error plus the model's error in
    value (default: 0.1 for offsets to the policy, 0.5 for a goal, else 4)."""
    causes_first: bool = True
    """In a categorical goal, a column counts for more than all those that it can disturb."""
    routes: bool = True
    """In long episodes, a far continuous goal is reached by way of states that real steps have linked."""
    supported: bool = True
    """An agent from a log keeps its plans and values to the steps that the log supports."""


class PolicySettings(Settings):
    enabled: bool = True
    """Learn a policy, which can act alone, and a value, on which plans end."""
    updates: NonNegativeInt | None = None
    """Their gradient steps in the whole run (default: 360 x the square root of the steps, or 100 x where
    all is categorical, but no more than policy.updates_per_step allows, nor than loop.updates if that is
    set)."""
    updates_per_step: NonNegativeFloat = 4
    """The most gradient steps for each step of the environment, where policy.updates is not set."""
    width: Annotated[int, Field(gt=0, le=4096)] = 128
    """Units in each of the policy's two hidden layers."""
    value_width: Annotated[int, Field(gt=0, le=4096)] = 192
    """Units in each of a critic's two hidden layers."""
    batch: Annotated[int, Field(gt=0, le=65_536)] = 192
    """Rows in each gradient step, all ranks together."""
    learning_rate: PositiveFloat = 0.001
    """Adam's rate. It falls to a tenth over the last three tenths of the run."""
    discount: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The value's discount (default: 1 - 5 / time limit, at least 0.9, and 0.95 for a goal with 50
    steps or more; at most 0.99 with a goal, 0.995 with endings, else 0.98; 0.95 with no time limit)."""
    bfloat16: bool | None = None
    """Train their hidden layers, and imagine their steps, in bfloat16 (default: on a CPU with AVX-512's
    instructions for it)."""
    n_step: Annotated[int, Field(gt=0, le=100)] = 4
    """Rewards that a backup sums before it reads the value."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """How far the target critics move towards the critics after each gradient step."""
    pessimism: Share = 0.3
    """0 takes the mean of the two critics, and 1 the lower."""
    imagined: Share = 0.8
    """Share of the backups that are imagined, while the model is trusted in full."""
    rollout: Annotated[int, Field(gt=0, le=1000)] = 15
    """Steps in an imagined trajectory."""
    hindsight: Share = 0.25
    """Share of the steps whose goal is replaced by a later state of their episode."""
    random_goals: Share = 0.2
    """Share of the real steps whose goal is replaced by a state from any episode."""
    imitation: NonNegativeFloat = 1.0
    """Weight of imitating plans that reach their goals, or a search's, where the planner collects the
    steps."""
    proposals: NonNegativeInt = 8
    """Plans that the policy offers to a planner that refines guesses."""


class LoopSettings(Settings):
    envs: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Environments, all ranks together (default: up to 16, if each can still run ten episodes)."""
    rounds: PositiveInt | None = None
    """Turns of collecting, updating the graph and updating the model (default: steps / 40, up to 40; steps /
    250 from 10,000 steps on, up to 200)."""
    updates: NonNegativeInt | None = None
    """The world model's gradient steps in the run (default: 40 x the square root of the rows, at most 1.25 x
    rows; with continuous columns, at least 0.4 x steps)."""
    samples: PositiveInt | None = None
    """The planner's samples while collecting (default: planner.samples)."""
    planner_acts: bool | None = None
    """Whether the planner collects all steps (default: with a search, a planner or bonus that you name, or
    no policy; otherwise the policy takes over once the graph leads from an action to the objective)."""
    restart_stuck: bool = True
    """Restart the policy's training episodes that have long missed a goal that would end them or, where
    nothing ends them, have long paid little."""
    jolts: bool = True
    """Where episodes can end and a usual step pays nothing, the policy's long ones pause now and then."""
    further_goals: bool = True
    """Where reaching a goal does not end a training episode, it goes on to another from the replay."""
    random_actions: Share = 0.25
    """Share of the planner's training actions that are random, to tell causes from what it reacts to."""
    optimism: NonNegativeFloat = 1.0
    """Weight in training of the bonus for steps that the model knows little about."""
    early_optimism: NonNegativeFloat = 20
    """With no goal, the bonus starts this many times its weight higher, and falls over a third of the run."""
    random_goal_every: NonNegativeInt = 3
    """In categorical goal tasks, one episode in this many pursues a random goal; 0 for none."""
    replay: PositiveInt = 200_000
    """Most steps kept; the oldest go first."""
    drop_outliers: bool = True
    """Do not learn from steps with a faulty reading, such as a sensor's -999."""
    average_every: PositiveInt = 16
    """Gradient steps after which several ranks average their weights."""


class ExploreSettings(Settings):
    bonus: Annotated[str | None, BeforeValidator(BONUSES.name_of)] = None
    """What plans are paid for while collecting: novelty, uncertainty, or your own grader.exploration.Bonus as
    MODULE:CLASS (default: novelty; in exploring, uncertainty)."""
    options: Options = {}
    """Keywords for the constructor of the bonus's class."""
    influence: bool = True
    """Seek the steps in which actions may change factors that have seldom changed, unless you name a
    bonus."""
    doubt: NonNegativeFloat = 1.0
    """Weight, beside the bonus, of what a step would tell of a doubtful edge."""
    explorer: Literal["planner", "learned", "random"] = "planner"
    """Plans towards what the model is unsure of; Double DQN or PPO on the intrinsic reward; or chance."""
    horizon: Annotated[int, Field(gt=0, le=1000)] = 5
    """Steps in the planner's plans, unless it is the search."""
    eta: NonNegativeFloat = 0.1
    """Weight in the intrinsic reward of a step's prediction error."""
    beta: NonNegativeFloat = 3.0
    """Weight in the intrinsic reward of what a step teaches about held-out steps."""
    hold_out_every: Annotated[int, Field(ge=2)] = 10
    """One step in this many is held out for the intrinsic reward, and to measure information."""
    surprise: Literal["mse", "nll"] = "mse"
    """The loss in both terms of the intrinsic reward."""
    selection: Literal["none", "gradient", "uniform", "k-centre", "hardest"] | None = None
    """How discovery's rows are chosen (default: gradient for the kci test, else none, which is all rows)."""
    rows: PositiveFloat = 350
    """How many rows are chosen; below 1, a share."""
    threshold: PositiveFloat = 0.02
    """The conditional mutual information, in nats, above which cdl, cmi and action-cmi keep an edge."""
    forget: bool = True
    """When new steps contradict a mechanism, stop learning it from the old ones."""


class EvaluationSettings(Settings):
    episodes: NonNegativeInt | None = None
    """Episodes of each phase for the final agent (default: 100, or as few as 10 if they are long)."""
    points: NonNegativeInt = 4
    """Earlier evaluations for the learning curves, each with a tenth of the episodes."""
    rows: Annotated[int, Field(ge=100, le=1_000_000)] = 2000
    """Steps in the fixed set on which an exploration's prediction error is measured."""


class Config(Settings):
    task: str | None = None
    """A Gymnasium id; null if the environment came from a function, or there is none."""
    split: str | None = None
    """How the test phase differs from training: iid, spurious or composition."""
    mode: Literal["train", "explore"] = "train"
    """Learn the task, or explore with no reward. The command or the method usually decides."""
    method: Annotated[str, BeforeValidator(current_name)] = "grader"
    """grader, dense, oracle, score, offline, pets, paper, model-free or random; in exploring, causal,
    oracle, random, curiosity, disagreement, action-cmi, gradient-mask, cmi or cdl."""
    seed: NonNegativeInt = 0
    """Every random choice follows from it."""
    steps: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 5000
    """Environment steps, all ranks and warm-up included, evaluation excluded."""
    env: dict[str, Any] = {}
    """Keyword arguments of the environment, such as --env.nodes 10."""
    reward: str | None = None
    """module:function, a batched reward(observation, action, next_observation) to plan for."""
    start: str | None = None
    """An earlier run, such as one from `grader fit`, whose graph and steps this one builds on."""
    inside: str | None = None
    """An earlier run whose world model stands in for the environment in training. Evaluation stays real."""
    function: str | None = None
    """The function that made the environment; filled in so that no other can resume its run."""
    log: str | None = None
    """A fingerprint of the data, which `grader fit` fills in so that no other log can resume its run."""
    factors: FactorSettings = FactorSettings()
    graph: GraphSettings = GraphSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    model: ModelSettings = ModelSettings()
    planner: PlannerSettings = PlannerSettings()
    policy: PolicySettings = PolicySettings()
    loop: LoopSettings = LoopSettings()
    explore: ExploreSettings = ExploreSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    threads: PositiveInt = 1
    """Torch threads in each process; small models run fastest on one."""
    fuse: bool | None = None
    """On a GPU, replay updates, rollouts and plans as CUDA graphs; on a CPU, compile the policy's update
    (default: on a GPU, and on a CPU from 30,000 such updates on)."""
    trainer: dict[str, Any] = {}
    """Arguments of Lightning's Trainer, such as --trainer.devices 2."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not any(self.method in own for own in METHODS.values()):
            raise unknown("method", self.method, METHODS[self.mode])
        if self.method not in METHODS[self.mode]:
            raise ValueError(
                f"{self.mode} has no method {self.method}; choose from {', '.join(METHODS[self.mode])}"
            )
        if self.explore.bonus and self.mode == "explore" and self.explore.explorer != "planner":
            raise ValueError("only plans are paid explore.bonus, so it needs explore.explorer planner")
        if self.mode == "explore" and (self.policy.enabled or self.planner.value):
            raise ValueError("exploring has no task, so it learns no policy and no value; see --inside")
        return self

    @field_serializer("env", "trainer")
    def _as_plain(self, options: dict[str, Any]) -> Any:
        """From Python these may hold objects, such as a logger, of which only the type is recorded."""
        return to_jsonable_python(
            options, fallback=lambda x: x.tolist() if hasattr(x, "tolist") else type(x).__name__
        )

    @property
    def recipe(self) -> Method:
        """The record of its method."""
        return METHODS[self.mode][self.method]

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """The settings that make two runs different. Where a run executes is not among them."""
        ours, theirs = (
            _flatten(c.model_dump(mode="json", exclude={"trainer", "threads", "fuse"}))
            | {f"trainer.{key}": c.trainer.get(key) for key in STEPPING}
            for c in (self, other)
        )
        return {k: (ours.get(k), theirs.get(k)) for k in ours | theirs if ours.get(k) != theirs.get(k)}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _flatten(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return flat
