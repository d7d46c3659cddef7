# Sizes that nothing was tuned to.
envs:
  unlock-10: {task: unlock, env.size: 10}
  unlock-10-longer: {task: unlock, env.size: 10, steps: 24000}
  chemistry-20: {task: chemistry, env.nodes: 20, evaluation.episodes: 50}
splits: [spurious]
methods: {grader: }
seeds: 10-11
settings: {evaluation.points: 0}
