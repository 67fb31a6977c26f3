"""What data files cost to simulate, and how far C2 to C5 rest on assumed CPU times.

python benchmarks/data_files.py [speed] [assumptions]
"""

import sys
import time
from dataclasses import replace
from itertools import product

from models.devices import load_profile
from models.settings.config import Config
from models.settings.data import Data
from models.settings.workloads import WORKLOADS
from models.simulate import simulate
from sim.common.workers import open_workers
from sim.config.settings import declared
from sim.validation.data_files import data_files

ROUNDS = 2
POINTS = {
    "tpcb": (WORKLOADS["tpcb"], 32),
    "tpcb, scale 2000": (replace(WORKLOADS["tpcb"], scale=2000), 32),
    "insert-1k": (WORKLOADS["insert-1k"], 32),
    "bulk-load": (WORKLOADS["bulk-load"], 8),
}


def cpu_s(config: Config) -> float:
    began = time.process_time()
    simulate(config, 0)
    return time.process_time() - began


def speed() -> None:
    """The CPU time of a full-length run with data files, over that of the same run without."""
    modes = [None, *product(("sync", "worker", "io_uring"), (False, True))]
    for (name, (workload, clients)), device in product(POINTS.items(), ("nvme", "ebs-gp3")):
        plain = Config("stock", load_profile(device), workload, clients)
        configs = [replace(plain, data=Data("same", *mode)) if mode else plain for mode in modes]
        rounds = [[cpu_s(config) for config in configs] for _ in range(ROUNDS)]
        without, *each = map(min, zip(*rounds, strict=True))
        print(f"{name} on {device}: {min(each) / without:.1f} to {max(each) / without:.1f} times")


def assumptions() -> None:
    """The mean error with each assumed CPU time at either end of its plausible range."""
    with open_workers(1) as workers:
        for key in ("call", "submit", "fill", "dirty", "buffer"):
            setting = declared(Data())[key]
            for end_ns in setting.spec.origin.plausible:
                *_, total = data_files(workers, replace(Data(), **{setting.field: end_ns}))
                print(f"data.{key} = {setting.format(end_ns)}: {total.simulated}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("speed", "assumptions"):
        {"speed": speed, "assumptions": assumptions}[name]()
