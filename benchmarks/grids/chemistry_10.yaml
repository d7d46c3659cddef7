# Ten nodes, 3,000 steps.
envs:
  chain-10: {task: chemistry, env.graph: chain, env.nodes: 10}
  collider-10: {task: chemistry, env.graph: collider, env.nodes: 10}
  jungle-10: {task: chemistry, env.graph: jungle, env.nodes: 10}
  full-10: {task: chemistry, env.graph: full, env.nodes: 10}
splits: [iid]
methods: {grader: }
seeds: 10-14
settings: {evaluation.points: 0}
