#!/usr/bin/env python3
"""Takes each check out of the pipeline or a fleet's protocol, and fails if the tests miss that. See docs/internals/fuzzing.md.

All the mutants are compiled into one copy of the program, and a variable chooses among them. Arguments name the
mutants to try; the default is all.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target"))
COPY = TARGET / "pipeline-mutants/source"
# In the project's own folder, cargo would afterwards take the mutants' build for the project's.
BUILD = TARGET / "pipeline-mutants/build"
SWITCH = """
pub fn mutant(name: &str) -> bool {
    static CHOSEN: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("OUTGATE_MUTANT").unwrap_or_default());
    *CHOSEN == name
}
"""

Mutant = dict[str, str]


def build(mutants: dict[str, Mutant]) -> dict[str, str]:
    """Gives each test binary by its name."""
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(PROJECT, COPY, ignore=shutil.ignore_patterns("target", ".git"))
    for name, mutant in mutants.items():
        file = COPY / "src" / mutant["file"]
        text = file.read_text()
        if text.count(mutant["was"]) != 1:
            sys.exit(f"{name}: {mutant['file']} must have this text once: {mutant['was']}")
        changed = mutant["is"].replace("WAS", mutant["was"]).replace("MUTANT", f'crate::mutant("{name}")')
        file.write_text(text.replace(mutant["was"], changed))
    with (COPY / "src/lib.rs").open("a") as library:
        library.write(SWITCH)
    # Many mutants show only by a wait that runs out.
    harness = COPY / "tests/support/mod.rs"
    harness.write_text(harness.read_text().replace("from_secs(60)", "from_secs(15)"))

    command = ["cargo", "test", "--no-run", "--message-format=json-render-diagnostics", f"--target-dir={BUILD}"]
    command += sorted({"--test=" + mutant["tests"].split()[0] for mutant in mutants.values()})
    lines = subprocess.run(command, cwd=COPY, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    built = [json.loads(line) for line in lines]
    return {each["target"]["name"]: each["executable"] for each in built if each.get("executable")}


def first_failure(binaries: dict[str, str], tests: str, name: str) -> str | None:
    """`tests` is a binary's name and its filters."""
    binary, *filters = tests.split()
    variables = os.environ | {"OUTGATE_MUTANT": name, "RUST_BACKTRACE": "0"}
    command = [binaries[binary], "--test-threads=4", *filters]
    with subprocess.Popen(
        command, cwd=COPY, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        for line in run.stdout or []:
            if line.rstrip().endswith("... FAILED"):
                os.killpg(run.pid, signal.SIGKILL)
                return line.split()[1]
    return None


def outcome(binaries: dict[str, str], mutant: Mutant, name: str) -> str:
    """A failure counts only if the same test passes without the mutant."""
    test = first_failure(binaries, mutant["tests"], name)
    if test is None:
        return "SURVIVED"
    binary = mutant["tests"].split()[0]
    if first_failure(binaries, f"{binary} --exact {test}", ""):
        return f"UNPROVEN, since {test} fails without it too"
    return f"caught by {test}"


def main() -> None:
    mutants: dict[str, Mutant] = tomllib.loads((PROJECT / "fuzz/pipeline_mutants.toml").read_text())
    names = sys.argv[1:] or list(mutants)
    if unknown := [name for name in names if name not in mutants]:
        sys.exit(f"{unknown[0]} is no mutant; name some of fuzz/pipeline_mutants.toml, or none to run them all")
    binaries = build({name: mutants[name] for name in names})
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda name: outcome(binaries, mutants[name], name), names))
    for name, text in zip(names, outcomes, strict=True):
        print(f"{name}: {text}")
    sys.exit(not all(text.startswith("caught") for text in outcomes))


if __name__ == "__main__":
    main()
