# Sparse rewards, with and without exploration by causal influence.
envs:
  Taxi: {task: Taxi-v4, steps: 15000, factors.unpack: {row: 5, column: 5, passenger: 5, destination: 4}, evaluation.episodes: 100}
  DoorKey5: {task: MiniGrid-DoorKey-5x5-v0, steps: 5000, evaluation.episodes: 30}
  DoorKey8: {task: MiniGrid-DoorKey-8x8-v0, steps: 25000, evaluation.episodes: 30}
  MountainCarContinuous: {task: MountainCarContinuous-v0, steps: 5000, evaluation.episodes: 10}
  FetchPush: {task: "gymnasium_robotics:FetchPush-v4", steps: 25000, evaluation.episodes: 40}
  FetchPickAndPlace: {task: "gymnasium_robotics:FetchPickAndPlace-v4", steps: 90000, evaluation.episodes: 40}
methods: {grader: , no-influence: {method: grader, explore.influence: false}}
seeds: 30-32
settings: {evaluation.points: 0}
