# Environments that played no part in choosing the defaults.
envs:
  InvertedDoublePendulum: {task: InvertedDoublePendulum-v5, steps: 4000, evaluation.episodes: 5}
  Reacher: {task: Reacher-v5, steps: 3000, evaluation.episodes: 50}
  Pusher: {task: Pusher-v5, steps: 4000, evaluation.episodes: 25}
methods: {grader: , random: }
seeds: 30-30
settings: {evaluation.points: 0}
