# Success after 400 steps, and the graph after 3,000.
envs:
  chain-400: {task: chemistry, env.graph: chain, steps: 400}
  collider-400: {task: chemistry, env.graph: collider, steps: 400}
  jungle-400: {task: chemistry, env.graph: jungle, steps: 400}
  full-400: {task: chemistry, env.graph: full, steps: 400}
  chain-3000: {task: chemistry, env.graph: chain, steps: 3000}
  collider-3000: {task: chemistry, env.graph: collider, steps: 3000}
  jungle-3000: {task: chemistry, env.graph: jungle, steps: 3000}
  full-3000: {task: chemistry, env.graph: full, steps: 3000}
splits: [iid, spurious]
methods: {grader: }
seeds: 5
settings: {evaluation.points: 0}
