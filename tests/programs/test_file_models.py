"""The file models, on real processes: against litmus programs and a brute-force reference."""

import json
import shlex
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice, product
from pathlib import Path, PurePosixPath
from random import Random

import pytest

import rust_core
from crashsim._programs.folder_crashes import FolderCrashes
from crashsim._programs.pipeline import Pipeline
from crashsim._programs.tree import Folder

LITMUS = json.loads((Path(__file__).parents[1] / "data/programs/file-litmus.json").read_text())
MODELS = ("posix", "ext4", "ordered")
#: The random programs count in halves of a sector.
HALF_BYTES, SECTOR, BLOCK = 256, 2, 16


def set_up(folder, files, unit_bytes):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"".join(letter.encode() * unit_bytes for letter in text))


def letters(data, unit_bytes):
    units = [set(data[at : at + unit_bytes]) for at in range(0, len(data), unit_bytes)]
    return "".join(chr(min(unit) or ord("0")) if len(unit) == 1 else "?" for unit in units)


def words(ops):
    return [" ".join(map(str, op)) for op in ops]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("litmus", LITMUS, ids=lambda litmus: litmus["name"])
def test_a_litmus_program_shows_its_checker_each_listed_outcome_once(
    litmus, model, cli, calls, folder, tmp_path, monkeypatch
):
    set_up(folder, litmus["setup"], 512)
    if ["fsync_fails", "f"] in litmus["ops"]:
        failing = partial(rust_core._record_program, fail_sync=1)
        monkeypatch.setattr(rust_core, "_record_program", failing)
    # The control's ruined files are no outcome of a crash.
    monkeypatch.setattr(Pipeline, "accepts_garbage", lambda _: False)
    seen = tmp_path / "seen"
    seen.mkdir()
    copy = 'if [ -s "$PMWAL_ACKED" ]; then to=acked; fi; exec cp -r "$1" "$0/$to$$"'
    checker = shlex.join(["sh", "-c", copy, str(seen)])
    flags = ("--dir", folder, "--model", model, "--checker", checker, "--jobs", 1)
    ended = cli("run", *flags, "--", calls, folder, 512, *words(litmus["ops"]))
    assert ended.code == 0, ended.err
    assert "Exhaustive" in ended.out
    outcomes = [
        {
            "acked": image.name.startswith("acked"),
            "files": {
                str(path.relative_to(image)): letters(path.read_bytes(), 512)
                for path in image.rglob("*")
                if path.is_file()
            },
        }
        for image in seen.iterdir()
    ]
    as_text = partial(json.dumps, sort_keys=True)
    assert set(map(as_text, outcomes)) == set(map(as_text, litmus["outcomes"][model]))
    # An outcome does not list directories, so two images there differ by an empty one.
    assert len(outcomes) == len(litmus["outcomes"][model]) + (litmus["name"] == "new-directory")


@dataclass(eq=False)
class Effect:
    kind: str
    file: object
    at: int = 0
    value: object = None
    #: Under ext4, the journal's entries that must survive if it does.
    after: tuple = ()
    may_be_garbage: bool = False

    @property
    def is_in_journal(self):
        return self.kind in ("name", "truncate", "fallocate")


class Reference:
    """The rules as conditions on every subset of the effects, after every call."""

    def __init__(self, setup, model):
        self.model, self.setup = model, setup
        self.names = {path: path for path in setup}
        self.contents = dict(setup)
        self.effects, self.durable, self.failed = [], set(), set()
        self.acks, self.outcomes = 0, set()

    def run(self, ops):
        self.crash()
        for call, *arguments in ops:
            getattr(self, call)(*arguments)
            self.crash()
        return self.outcomes

    def add(self, *fields, **more):
        more.setdefault("after", tuple(e for e in self.effects if e.is_in_journal))
        self.effects.append(Effect(*fields, **more))
        return self.effects[-1]

    def of(self, file, *kinds):
        return [e for e in self.effects if e.file == file and e.kind in kinds]

    def since_cut(self, file, at, *kinds):
        """The file's effects since it was last cut to `at` or less, and whether it ever was."""
        cuts = [e for e in self.of(file, "truncate") if e.at <= at]
        start = self.effects.index(cuts[-1]) + 1 if cuts else 0
        return [e for e in self.effects[start:] if e in self.of(file, *kinds)], bool(cuts)

    def ack(self):
        self.acks += 1

    def bind(self, how, file, names):
        self.add("name", file, how, names)
        self.names = {path: file for path, file in (self.names | names).items() if file}

    def create(self, path):
        self.contents[file := object()] = ""
        self.bind("create", file, {path: file})

    def link(self, path, new):
        self.bind("link", self.names[path], {new: self.names[path]})

    def unlink(self, path):
        self.bind("unlink", self.names[path], {path: None})

    def rename(self, path, new):
        self.bind("rename", self.names[path], {path: None, new: self.names[path]})

    def exchange(self, path, new):
        self.bind("rename", self.names[path], {path: self.names[new], new: self.names[path]})

    def truncate(self, path, length):
        file = self.names[path]
        self.contents[file] = self.contents[file][:length].ljust(length, "0")
        self.add("truncate", file, length)

    def fallocate(self, path, length):
        file = self.names[path]
        self.contents[file] = self.contents[file].ljust(length, "0")
        self.add("fallocate", file, length)

    def write(self, path, at, text):
        file, end = self.names[path], at + len(text)
        old = self.contents[file]
        new = self.contents[file] = old[:at].ljust(at, "0") + text + old[end:]
        for sector in range(at - at % SECTOR, end, SECTOR):
            value = new[sector : sector + SECTOR].ljust(SECTOR, "0")
            allocated = [e for e in self.since_cut(file, sector, "fallocate")[0] if e.at > sector]
            is_zeroed = bool(self.durable.intersection(allocated))
            after = self.block_needs(file, sector - sector % BLOCK, allocated)
            self.add("data", file, sector, value, after=after, may_be_garbage=not is_zeroed)
            stop = min(sector + SECTOR, end)
            if stop > len(old) and (self.model == "posix" or stop == end or stop % BLOCK == 0):
                self.add("grow", file, stop)

    def block_needs(self, file, block, allocated):
        writes, was_cut = self.since_cut(file, block, "data")
        if block < len(self.setup.get(file, "")) and not was_cut:
            return ()
        earlier = [e.after for e in writes if block <= e.at < block + BLOCK]
        journal = [e for e in self.effects if e.is_in_journal]
        return earlier[0] if earlier else tuple(allocated[:1] or journal)

    def write_dsync(self, path, at, text):
        file, end, issued = self.names[path], at + len(text), len(self.effects)
        self.write(path, at, text)
        self.crash()
        sizes, was_cut = self.since_cut(file, end - 1, "grow", "truncate", "fallocate")
        is_long_enough = end <= len(self.setup.get(file, "")) and not was_cut
        needed = [] if is_long_enough else [e for e in sizes if e.at >= end][:1]
        self.secure([e for e in self.effects[issued:] if e.kind == "data"] + needed)

    def secure(self, effects):
        self.durable |= set(self.effects if self.model == "ordered" else effects) - self.failed

    def fsync(self, path, counts=("create", "link", "rename")):
        if path not in self.names:
            return self.sync_directory(path)
        file = self.names[path]
        names = [
            e
            for e in self.effects
            if self.model == "ext4" and e.kind == "name" and e.at in counts
            if file in e.value.values()
        ]
        self.secure(self.of(file, "data", "grow", "truncate", "fallocate") + names)

    def fdatasync(self, path):
        self.fsync(path, ["create"])

    def sync_directory(self, path):
        for effect in self.effects:
            if effect.kind == "name":
                effect.synced = getattr(effect, "synced", set()) | {path}
        self.secure(
            e
            for e in self.effects
            if (self.model == "ext4" and e.is_in_journal)
            or (e.kind == "name" and {str(PurePosixPath(p).parent) for p in e.value} <= e.synced)
        )

    def syncfs(self):
        self.secure(self.effects)

    def fsync_fails(self, path):
        self.failed |= set(self.of(self.names[path], "data")) - self.durable

    def is_legal(self, kept):
        for index, effect in enumerate(self.effects):
            earlier = self.effects[:index]
            if self.model == "ordered":
                needs = set(earlier) - self.failed
            elif self.model == "ext4":
                needs = set(effect.after)
            elif effect.kind == "name":
                needs = {e for e in earlier if e.kind == "name" and e.value.keys() & effect.value}
            else:
                needs = set()
            if effect in kept and not needs <= kept:
                return False
        return True

    def crash(self):
        pending = [effect for effect in self.effects if effect not in self.durable]
        for choice in product([False, True], repeat=len(pending)):
            kept = self.durable | set(compress(pending, choice))
            if self.is_legal(kept):
                names = {path: path for path in self.setup}
                for effect in self.effects:
                    names |= effect.value if effect.kind == "name" and effect in kept else {}
                files = list({file for file in names.values() if file})
                for texts in product(*(self.texts(file, kept) for file in files)):
                    image = {path: texts[files.index(file)] for path, file in names.items() if file}
                    self.outcomes.add((self.acks, frozenset(image.items())))

    def texts(self, file, kept):
        text = self.setup.get(file, "")
        length, units, garbage = len(text), dict(enumerate(text)), set()
        for effect in self.of(file, "data", "grow", "truncate", "fallocate"):
            if effect not in kept:
                garbage |= {effect.at} if effect.may_be_garbage and self.model == "posix" else set()
                garbage |= (
                    {effect.at + 1} if effect.at in garbage and effect.may_be_garbage else set()
                )
            elif effect.kind == "data":
                units |= dict(enumerate(effect.value, effect.at))
            elif effect.kind == "truncate":
                length, garbage = effect.at, {at for at in garbage if at < effect.at}
                units = {at: unit for at, unit in units.items() if at < length}
            else:
                length = max(length, effect.at)
        sectors = []
        for start in range(0, length, SECTOR):
            span = range(start, min(start + SECTOR, length))
            plain = "".join(units.get(at, "0") for at in span)
            dirt = "".join("?" if at in garbage else "0" for at in span)
            sectors.append({plain} if start in units else {plain, dirt})
        return map("".join, product(*sectors))


def random_program(rng):
    """Few calls, near the border of a block, so that every subset of their effects can be tried."""
    setup = {"f": "a" * rng.choice([1, 4, 15, 16]), "d/g": "a" * rng.choice([0, 3])}
    model, ops = Reference(setup, "posix"), []
    model.crash = lambda: None
    while len(ops) < 8 and len(model.effects) < 7:
        path, other = rng.choice(sorted(model.names)), rng.choice(["f", "t", "d/g", "d/t"])
        file = model.names[path]
        near_end = max(0, len(model.contents[file]) + rng.randint(-3, 1))
        text = "".join(rng.choices("abc0", k=rng.randint(1, 3)))
        choices = [["write", path, near_end, text]] * 4 + [["ack"]] * 2
        choices += [["write_dsync", path, near_end, text], ["truncate", path, near_end]]
        choices += [["fallocate", path, near_end + 3], ["fsync", rng.choice([".", "d"])]]
        choices += [["fsync", path], ["fdatasync", path], ["syncfs"]]
        choices += [["fsync_fails", path]] * (not any(op[0] == "fsync_fails" for op in ops))
        choices += [["unlink", path]] * (len(model.names) > 1)
        if other not in model.names:
            choices += [["create", other], ["link", path, other], ["rename", path, other]]
        elif model.names[other] != file:
            choices += [["rename", path, other], ["exchange", path, other]]
        call, *arguments = op = rng.choice(choices)
        getattr(model, call)(*arguments)
        ops.append(op)
    return setup, [*ops, ["ack"]]


def files_of(node, prefix=""):
    for name, child in node.children.items():
        if isinstance(child, Folder):
            yield from files_of(child, f"{prefix}{name}/")
        else:
            yield prefix + name, letters(b"".join(chunk for _, chunk in child.chunks()), HALF_BYTES)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_has_the_outcomes_of_the_brute_force_reference(
    seed, calls, folder, monkeypatch
):
    monkeypatch.setattr("crashsim._programs.file_model._MILESTONE_STEPS", 1 + seed % 5)
    setup, ops = random_program(Random(seed))
    ops = [["create", "new"], *ops] if seed % 2 else [*ops, ["create", "new"]]
    set_up(folder, setup, HALF_BYTES)
    syncs = [op[0] for op in ops if op[0] in ("fsync", "fdatasync", "fsync_fails")]
    fail_sync = syncs.index("fsync_fails") + 1 if "fsync_fails" in syncs else None
    # A real syncfs would wait for all that other programs have written to the disk.
    ops = [op for op in ops if op != ["syncfs"] or seed < 4]
    command = [calls, folder, str(HALF_BYTES), *words(ops)]
    recording = rust_core._record_program(command, folder=folder, fail_sync=fail_sync)
    found = {}
    for model in MODELS:
        crashes = FolderCrashes(recording, model, folder)
        tiers = [list(tier.images) for tier in crashes.tiers(10**6, Random(0))]
        # The last tier alone holds every image, and no other goes beyond it.
        assert {image.key for tier in tiers for image in tier} == {i.key for i in tiers[-1]}
        found[model] = {
            (image.acked_bytes // len("ack\n"), frozenset(files_of(crashes.tree(image))))
            for image in {image.key: image for image in tiers[-1]}.values()
        }
        assert found[model] == Reference(setup, model).run(ops), (model, setup, ops)
    assert found["ordered"] <= found["ext4"] <= found["posix"]


@pytest.mark.parametrize("model", MODELS)
def test_the_later_tiers_hold_only_legal_images_and_the_sample_reaches_all(model, calls, folder):
    set_up(folder, {"f": "aaa"}, 512)
    ops = ["write f 2 b", "create t", "write t 0 c", "truncate f 1", "rename t g", "ack"]
    recording = rust_core._record_program([calls, folder, "512", *ops], folder=folder)
    crashes = FolderCrashes(recording, model, folder)
    *_, everything = crashes.tiers(10**6, Random(0))
    legal = {image.key for image in everything.images}
    *tiers, sample = crashes.tiers(0, Random(0))
    assert (len(tiers), sample.name) == (10, None)
    assert {image.key for tier in tiers for image in tier.images} <= legal
    undrawn = set(legal)
    for image in islice(sample.images, 50_000):
        assert image.key in legal
        undrawn.discard(image.key)
        if not undrawn:
            break
    assert not undrawn


def test_the_second_tier_tears_every_file_of_several_that_are_synced_in_a_row(calls, folder):
    set_up(folder, {"f": "a", "g": "a" * 16}, 512)
    ops = ["write f 0 b", "write g 7 bb", "fsync f", "fsync g"]
    recording = rust_core._record_program([calls, folder, "512", *ops], folder=folder)
    crashes = FolderCrashes(recording, "ext4", folder)
    [second] = islice(crashes.tiers(10**6, Random(0)), 1, 2)
    found = {dict(files_of(crashes.tree(image)))["g"][14:18] for image in second.images}
    assert {"aabb", "bbaa"} <= found
