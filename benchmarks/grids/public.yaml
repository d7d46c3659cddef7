envs:
  FrozenLake: {task: FrozenLake-v1, evaluation.episodes: 100}
  CliffWalking: {task: CliffWalking-v1, steps: 3000, evaluation.episodes: 2}
  Blackjack: {task: Blackjack-v1, evaluation.episodes: 2000}
  MountainCar: {task: MountainCar-v0, steps: 3000, evaluation.episodes: 10}
  Acrobot: {task: Acrobot-v1, steps: 3000}
  Reacher: {task: Reacher-v5, steps: 3000, evaluation.episodes: 20}
  InvertedPendulum: {task: InvertedPendulum-v5, steps: 3000, evaluation.episodes: 3}
  MountainCarContinuous: {task: MountainCarContinuous-v0, steps: 3000, evaluation.episodes: 3}
methods: {grader: , random: }
seeds: 10-10
settings: {evaluation.points: 0}
