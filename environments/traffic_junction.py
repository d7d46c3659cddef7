"""The simulation itself. libsumo holds one for each process, so this is imported only in a worker."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import libsumo as sumo

from grader.environments.traffic_network import APPROACHES, LANES, SPEED_LIMIT, network_xml

STEP_SECONDS = 5
# Cars a second on each approach: the mean and the deviation over episodes.
ARRIVALS = {"east": (0.211, 0.023), "west": (0.211, 0.023), "north": (0.155, 0.030), "south": (0.155, 0.030)}
# Without teleporting, a car that is never served stays.
OPTIONS = (
    "--time-to-teleport -1 --xml-validation never --xml-validation.net never --no-step-log --no-warnings"
)
Reading = tuple[list[float], dict[str, float]]  # the observation, and the episode's measures so far


class Junction:
    """One junction in SUMO. If it is `actuated`, SUMO's own controller runs the lights."""

    def __init__(self, actuated: bool) -> None:
        self.actuated = actuated

    def reset(self, seed: int) -> Reading:
        """Start an empty junction whose arrivals follow from `seed`, and return its first reading."""
        with TemporaryDirectory() as folder:
            network = Path(folder, "junction.net.xml")
            network.write_text(network_xml(self.actuated), "utf-8")
            sumo.load(["--net-file", str(network), "--seed", str(seed), *OPTIONS.split()])
        for name in APPROACHES:
            sumo.route.add(name, [name, f"{name}_exit"])
        self.random = Random(seed)
        self.rates = {name: max(0.01, self.random.gauss(*rate)) for name, rate in ARRIVALS.items()}
        self.next_arrival = {name: self.random.expovariate(rate) for name, rate in self.rates.items()}
        self.due: dict[str, int] = {}  # when each car that is not yet through was to enter
        self.now = self.cars = self.car_seconds = self.queued = 0
        return self._read([])

    def step(self, switch: bool) -> Reading:
        """Move the lights on to the next phase if `switch` is true, simulate a step, and return a reading."""
        if switch and not self.actuated:
            sumo.trafficlight.setPhase("centre", sumo.trafficlight.getPhase("centre") + 1)
        trips = []
        for _ in range(STEP_SECONDS):
            self._admit()
            sumo.simulationStep()
            self.now += 1
            self.car_seconds += len(self.due)
            for name in APPROACHES:
                leaving = sumo.edge.getLastStepVehicleIDs(f"{name}_exit")
                trips += [self.now - self.due.pop(car) for car in leaving if car in self.due]
        return self._read(trips)

    def scene(self) -> tuple[str, list[list[tuple[float, float]]]]:
        """Each lane's light, and the position and speed of its cars."""
        cars = [
            [(sumo.vehicle.getLanePosition(car), sumo.vehicle.getSpeed(car)) for car in on_lane]
            for on_lane in map(sumo.lane.getLastStepVehicleIDs, LANES)
        ]
        return sumo.trafficlight.getRedYellowGreenState("centre"), cars

    def _admit(self) -> None:
        for name, rate in self.rates.items():
            while self.next_arrival[name] < self.now + 1:
                self.next_arrival[name] += self.random.expovariate(rate)
                self.cars += 1
                self.due[str(self.cars)] = self.now
                sumo.vehicle.add(str(self.cars), name, departLane="free", departSpeed="max")

    def _read(self, trips: list[int]) -> Reading:
        vehicles = [*map(sumo.lane.getLastStepVehicleNumber, LANES)]
        queues = [*map(sumo.lane.getLastStepHaltingNumber, LANES)]
        waits = [sumo.lane.getWaitingTime(lane) / max(n, 1) for lane, n in zip(LANES, vehicles, strict=True)]
        delay = sum(max(0, 1 - speed / SPEED_LIMIT) for speed in map(sumo.lane.getLastStepMeanSpeed, LANES))
        phase = (sumo.trafficlight.getPhase("centre") + 1) // 2 % 2  # a yellow counts for the coming green
        self.queued += sum(queues) + len(self.due) - sum(vehicles)  # with those that found no room to enter
        return [*vehicles, *queues, *waits, phase, 1 - phase, delay, len(trips), sum(trips) / 60], {
            "travel_time": self.car_seconds / max(self.cars, 1),
            "queue_length": self.queued / max(self.now // STEP_SECONDS, 1),
            "throughput": self.cars - len(self.due),
        }
