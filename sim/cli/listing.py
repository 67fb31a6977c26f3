"""`sim list`."""

import textwrap

_NAME_WIDTH = 22
_WIDTH = 100


def main() -> None:
    """List the designs, devices, workloads and shipped configs."""
    from models.designs import DESIGNS
    from models.devices import PROFILE_NAMES, load_profile
    from models.settings.workloads import SUMMARIES
    from sim.config.read_toml import SHIPPED_CONFIGS

    profiles = [load_profile(name) for name in PROFILE_NAMES]
    groups = {
        "Designs (--design), or a Python file of your own": {
            name: design.summary() + (" Needs PMEM." if design.needs_pmem else "")
            for name, design in DESIGNS.items()
        },
        "Devices (--device), or a TOML file or the output of pg_test_fsync or fio": {
            profile.name: f"{profile.kind}: {profile.description}" for profile in profiles
        },
        "Workloads (--workload), or a TOML file or pg_waldump's output": SUMMARIES,
        "Configs (sweep NAME), or a TOML file": {
            name: path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            for name, path in SHIPPED_CONFIGS.items()
        },
    }
    for title, entries in groups.items():
        print(title)
        for name, text in entries.items():
            first, later = f"  {name}".ljust(_NAME_WIDTH), " " * _NAME_WIDTH
            print(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=later))
        print()
    print("`show NAME` prints one of them in full, and `show` alone every setting for --set.")
