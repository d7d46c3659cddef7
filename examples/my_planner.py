"""A planner of your own. From this folder:

grader train Pendulum-v1 --planner.name my_planner:MyPlanner --planner.options '{hold: 5}'
"""

from torch import Generator, Tensor

from grader.planners import Plan, Planner, Problem


class MyPlanner(Planner):
    """Random shooting that holds each action for `hold` steps, so that its plans travel further."""

    def __init__(self, samples: int = 700, hold: int = 4) -> None:
        super().__init__(samples)
        self.hold = hold

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        shape = (problem.horizon, len(problem.start), self.samples)
        plans = problem.actions.sample(shape, generator)  # [horizon, problems, samples, action columns]
        plans = plans[[step // self.hold for step in range(problem.horizon)]]
        return problem.best(plans, problem.returns(plans))
