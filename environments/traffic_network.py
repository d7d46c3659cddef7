"""The junction as a SUMO network file. Cars go straight on, so no two with a green light ever conflict."""

# Where each approach lies from the junction. Phase 0 serves the first two, and phase 1 the others.
APPROACHES = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1)}
LANES_EACH, LANE_WIDTH, SPEED_LIMIT = 3, 3.2, 13.89
APPROACH_LENGTH, EXIT_LENGTH = 300, 50
LANES = [f"{approach}_{lane}" for approach in APPROACHES for lane in range(LANES_EACH)]
GREEN_SECONDS, YELLOW_SECONDS = (5, 50), 3  # only the actuated controller obeys the green's limits
FOREVER = 10**9


def network_xml(actuated: bool) -> str:
    """The text of the network file. If `actuated` is true, SUMO times the lights itself."""
    edges, ends, connections = [], [], []
    for name, (x, y) in APPROACHES.items():
        edges += [
            _edge(name, f"{name}_start", "centre", (x, y), APPROACH_LENGTH, 0),
            _edge(f"{name}_exit", "centre", f"{name}_end", (x, y), 0, -EXIT_LENGTH),
        ]
        exits = " ".join(f"{name}_exit_{lane}" for lane in range(LANES_EACH))
        for end, at, incoming in (("start", APPROACH_LENGTH, ""), ("end", -EXIT_LENGTH, exits)):
            ends.append(
                f'<junction id="{name}_{end}" type="dead_end" x="{x * at}" y="{y * at}" '
                f'incLanes="{incoming}" intLanes=""/>'
            )
        connections += [
            f'<connection from="{name}" to="{name}_exit" fromLane="{lane}" toLane="{lane}" tl="centre" '
            f'linkIndex="{LANES.index(f"{name}_{lane}")}" dir="s" state="O"/>'
            for lane in range(LANES_EACH)
        ]
    nobody = "0" * len(LANES)
    requests = (f'<request index="{i}" response="{nobody}" foes="{nobody}"/>' for i in range(len(LANES)))
    centre = (
        f'<junction id="centre" type="traffic_light" x="0" y="0" incLanes="{" ".join(LANES)}" intLanes="">'
        f"{''.join(requests)}</junction>"
    )
    reach = ",".join(str(sign * APPROACH_LENGTH) for sign in (-1, -1, 1, 1))
    location = f'<location netOffset="0,0" convBoundary="{reach}" origBoundary="{reach}" projParameter="!"/>'
    parts = [location, *edges, _lights(actuated), centre, *ends, *connections]
    return f'<net version="1.20">{"".join(parts)}</net>'


def _edge(name: str, source: str, target: str, side: tuple[int, int], start: float, end: float) -> str:
    (x, y), lanes = side, ""
    for lane in range(LANES_EACH):
        right = (LANES_EACH - lane - 0.5) * LANE_WIDTH
        shape = " ".join(f"{x * at - y * right:.1f},{y * at + x * right:.1f}" for at in (start, end))
        lanes += (
            f'<lane id="{name}_{lane}" index="{lane}" speed="{SPEED_LIMIT}" length="{start - end}" '
            f'shape="{shape}"/>'
        )
    return f'<edge id="{name}" from="{source}" to="{target}">{lanes}</edge>'


def _lights(actuated: bool) -> str:
    """Green, then yellow, for each phase."""
    shortest, longest = GREEN_SECONDS
    green = f'duration="{FOREVER}"'
    if actuated:
        green = f'duration="{shortest}" minDur="{shortest}" maxDur="{longest}"'
    yellow = f'duration="{YELLOW_SECONDS}"'
    phases = "".join(
        f'<phase {timing} state="{"".join(light * 2 * LANES_EACH for light in lights)}"/>'
        for timing, lights in ((green, "Gr"), (yellow, "yr"), (green, "rG"), (yellow, "ry"))
    )
    kind = "actuated" if actuated else "static"
    return f'<tlLogic id="centre" type="{kind}" programID="0" offset="0">{phases}</tlLogic>'
