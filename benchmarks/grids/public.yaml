envs:
  FrozenLake: {task: FrozenLake-v1, evaluation.episodes: 100}
  MountainCar: {task: MountainCar-v0, steps: 3000, evaluation.episodes: 10}
  Acrobot: {task: Acrobot-v1, steps: 3000, evaluation.episodes: 5}
methods: {grader: }
seeds: 10-10
settings: {evaluation.points: 0}
