"""Stands in for `grader.train` in workers. Its `env.fault` setting says what seed 1 does."""

import json
import os
import signal
import time

from grader.config import resolve


def train(env, out, progress, **overrides):
    config = resolve(env, overrides)
    out.mkdir(exist_ok=True)
    (out / "config.yaml").write_text(config.to_yaml())
    with (out / "attempts").open("a") as attempts:
        print(os.getpid(), os.environ["OMP_NUM_THREADS"], file=attempts)
    fault = config.env.get("fault") if config.seed == 1 and not (out / "mended").exists() else None
    if fault == "raise":
        raise RuntimeError("the simulator\nexploded")
    if fault == "crash":
        os._exit(9)
    if fault == "hang":
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
        (out / "training").touch()
        while not asked:
            time.sleep(0.01)
        (out / "saved").touch()
        raise KeyboardInterrupt
    (out / "summary.json").write_text(json.dumps({"success": config.seed / 10, "train_seconds": 1.5}))
