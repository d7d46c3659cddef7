envs:
  CartPole: {task: CartPole-v1, steps: 3000}
  Pendulum: {task: Pendulum-v1, steps: 2000}
  FrozenLake: {task: FrozenLake-v1, evaluation.episodes: 100}
  MountainCar: {task: MountainCar-v0, steps: 3000, evaluation.episodes: 10}
  Acrobot: {task: Acrobot-v1, steps: 3000, evaluation.episodes: 5}
methods: {grader: }
seeds: 30-32
settings: {evaluation.points: 0}
