# Environments that played no part in choosing the defaults.
envs:
  Walker2d: {task: Walker2d-v5, steps: 10000, evaluation.episodes: 5}
  Blackjack: {task: Blackjack-v1, steps: 5000, evaluation.episodes: 2000}
  CliffWalking: {task: CliffWalking-v1, steps: 3000, evaluation.episodes: 1}
  Pusher: {task: Pusher-v5, steps: 4000, evaluation.episodes: 25}
methods: {grader: , random: }
seeds: 30-30
settings: {evaluation.points: 0}
