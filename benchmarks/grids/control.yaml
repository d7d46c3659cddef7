envs:
  CartPole: {task: CartPole-v1, steps: 3000}
  Pendulum: {task: Pendulum-v1, steps: 2000}
methods: {grader: , dense: }
seeds: 10-14
settings: {evaluation.points: 0}
