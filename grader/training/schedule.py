"""The default budget of a run."""

from grader.config import Config
from grader.core.rounds import Schedule
from grader.core.task import Task

USUAL_EPISODE = 200  # the steps that are assumed where there is no time limit


def plan_schedule(config: Config, task: Task, logged_rows: int = 0) -> Schedule:
    """Fill in whatever the config leaves open.

    Args:
        config: The run's settings.
        task: Its task, for the time limit.
        logged_rows: The steps that it starts with, from a log or an earlier run.

    Returns:
        The run's budget.
    """
    loop, steps, length = config.loop, config.steps, task.time_limit or USUAL_EPISODE
    rows, episodes = steps + logged_rows, config.evaluation.episodes
    rounds = min(steps // 40, max(40, min(steps // 250, 200)))
    updates = round(min(40 * rows**0.5, 1.25 * rows))
    if not task.categorical:  # or else a long run's model would lag behind its data early on
        updates = max(updates, round(0.4 * steps))
    if epochs := config.recipe.epochs:
        rounds = steps // length
        updates = epochs * sum(-(-done * length // config.model.batch) for done in range(1, rounds + 1))
    effort = 100 if task.categorical else 360  # a search does not lean on the policy
    policy_updates = round(min(config.policy.updates_per_step * steps, effort * steps**0.5))
    if loop.updates is not None:
        policy_updates = min(policy_updates, loop.updates)
    return Schedule(
        steps=steps,
        rounds=loop.rounds or max(rounds, 10 if logged_rows else 1),
        envs=loop.envs or max(1, min(16, steps // (10 * length))),
        updates=updates if loop.updates is None else loop.updates,
        episodes=max(10, min(100, 5000 // length)) if episodes is None else episodes,
        points=config.evaluation.points,
        policy_updates=policy_updates if config.policy.updates is None else config.policy.updates,
    )
