from dataclasses import replace

import pytest

from models.devices import load_profile
from models.params import key_of
from models.settings.config import Config
from models.settings.workloads import WORKLOADS


@pytest.fixture
def config():
    """Makes a point. `host__cores=2` sets a field, by its key; 600 transactions unless told."""

    def make(design="stock", device="optane-100", workload="tpcb", clients=8, **settings):
        made = Config(
            design,
            load_profile(device) if isinstance(device, str) else device,
            WORKLOADS[workload] if isinstance(workload, str) else workload,
            clients,
        )
        for name, value in {"run__transactions": 600, **settings}.items():
            section, key = name.split("__")
            part = getattr(made, section)
            field = next(field for field in vars(part) if key_of(field) == key)
            made = replace(made, **{section: replace(part, **{field: value})})
        return made

    return make
