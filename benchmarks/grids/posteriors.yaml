envs: {unlock: }
splits: [spurious]
methods:
  grader:
  gradient: {method: grader, graph.update: gradient}
  no-policy: {method: grader, policy.enabled: false}
seeds: 10-10
settings: {evaluation.points: 0}
