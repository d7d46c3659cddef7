envs:
  CartPole: {task: CartPole-v1, steps: 3000}
  Pendulum: {task: Pendulum-v1, steps: 2000}
methods: {grader: , dense: }
seeds: 5
settings: {evaluation.points: 0}
