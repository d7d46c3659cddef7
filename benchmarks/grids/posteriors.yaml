envs: {unlock: , chemistry: {task: chemistry, env.graph: jungle, steps: 400}}
splits: [spurious]
methods:
  coordinate: {method: grader}
  gradient: {method: grader, graph.update: gradient}
  no-policy: {method: grader, policy.enabled: false}
seeds: 10-14
settings: {evaluation.points: 0}
