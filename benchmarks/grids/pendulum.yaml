envs: {Pendulum: {task: Pendulum-v1, steps: 2000}}
methods: {grader: , dense: {seeds: 10-10}}
seeds: 10-14
settings: {evaluation.points: 0}
