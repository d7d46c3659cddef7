# Sizes that the presets were not tuned to.
envs:
  unlock-10: {task: unlock, env.size: 10}
  chemistry-20: {task: chemistry, env.nodes: 20, steps: 6000, evaluation.episodes: 50}
splits: [spurious]
methods: {grader: }
seeds: 30-34
settings: {evaluation.points: 0}
