# Composition trains exactly as iid does, so crash_agents.py evaluates the iid agents on it.
envs: {crash: }
splits: [iid, spurious]
methods: {grader: , dense: {seeds: 20-20}}
seeds: 20-24
settings: {evaluation.points: 0}
