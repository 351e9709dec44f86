"""python -m tests.fuzz [TARGET] [SECONDS]: fuzzes one parser, or each in turn, and keeps its findings in build/fuzz."""

import random
import subprocess
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["offrun", "offrun_server"]):
    from .targets import TARGETS

from .damage import damaged

FOLDER = Path("build", "fuzz")
_IN_THIS_PROCESS = "--here"


def fuzz(name, seconds):
    """It goes on after a finding, and keeps one input for each place that raises. It never returns."""
    target, corpus = TARGETS[name], FOLDER / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        target.parse(seed)  # Which also does the imports that would count as the parser's memory.
        (corpus / f"seed-{number}").write_bytes(seed)

    def try_input(data):
        try:
            target.accepts(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kept = FOLDER / name / f"found-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists():
                kept.write_bytes(data)
                traceback.print_exc()

    def mutate(data, longest, seed):
        chance = random.Random(seed)
        return damaged(data, chance)[:longest] if chance.random() < 0.25 else atheris.Mutate(data, longest)

    limits = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=8192"]
    output = [f"-artifact_prefix={FOLDER / name}/found-", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *output], try_input, custom_mutator=mutate)
    atheris.Fuzz()


def main(arguments):
    seconds = arguments.pop() if arguments and arguments[-1].isdigit() else "120"
    if arguments[:1] == [_IN_THIS_PROCESS]:
        fuzz(arguments[1], seconds)
    if unknown := set(arguments) - set(TARGETS):
        return f"there is no target {unknown.pop()!r}, only {', '.join(TARGETS)}"
    faults = []
    for name in arguments or TARGETS:
        print(f"Fuzzing {name} for {seconds} s", flush=True)
        for earlier in FOLDER.glob(f"{name}/found-*"):  # Tried again, so that only what is still a fault is reported.
            earlier.replace(earlier.parent / "corpus" / earlier.name)
        if subprocess.run([sys.executable, "-m", __package__, _IN_THIS_PROCESS, name, seconds]).returncode:
            faults.append(f"{name} stopped early")
        faults += map(str, FOLDER.glob(f"{name}/found-*"))
    return "\n".join(["Findings:", *faults]) if faults else None


sys.exit(main(sys.argv[1:]))
