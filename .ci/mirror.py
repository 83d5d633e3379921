"""Saves real packages and their listings below target/lab-packages, for tests/support/lab/mirror.rs to serve.

npm's, PyPI's and Cargo's come from the registries that this machine's clients use. Their listings end at BEFORE, so
a client in the lab resolves to the files that were saved, whenever this ran. The rest are libraries that Debian packages.
"""

import gzip
import hashlib
import html
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import urllib.parse
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

BEFORE = "2026-10-01T00:00:00Z"
TARGET = Path(__file__).resolve().parent.parent / "target"
ROOT = TARGET / "lab-packages"

# Each list holds the package that outgate fetches to find a registry: ms, six and itoa.
NPM_PROJECT = {"eslint": "8.57.1", "express": "4.21.2", "mocha": "10.8.2", "ms": "2.1.3"}
PYPI_PROJECT = ["flask==3.1.0", "httpx==0.28.1", "pytest==8.3.4", "requests==2.32.3", "rich==13.9.4", "six==1.17.0"]
SCIENCE_PROJECT = ["matplotlib==3.10.0", "pandas==2.2.3", "scikit-learn==1.6.1"]
CARGO_PROJECT = """
clap = { version = "4", features = ["derive"] }
itoa = "1"
regex = "1"
serde = { version = "1", features = ["derive"] }
serde_json = "1"
tokio = { version = "1", features = ["full"] }
tracing = "0.1"
"""
GO_MODULES = {"github.com/BurntSushi/toml": "v1.2.0", "github.com/google/uuid": "v1.3.0", "github.com/spf13/pflag": "v1.0.5"}
GEMS = ["minitest", "power_assert", "rake", "rexml", "rss", "test-unit"]
YARN = "yarn@1.22.22"

NPM_URL = "https://npm.example.test/"
PYPI_FILES_URL = "https://pip-files.example.test/"
CARGO_FILES_URL = "https://cargo-files.example.test/crates"

# What npm's registry keeps of a version in the short form of a document.
SHORT_FIELDS = {
    "name", "version", "deprecated", "dependencies", "optionalDependencies", "devDependencies", "bundleDependencies",
    "peerDependencies", "peerDependenciesMeta", "bin", "directories", "dist", "engines", "funding", "cpu", "os",
    "hasInstallScript", "_hasShrinkwrap",
}  # fmt: skip

# There are about a thousand requests. They share a few connections, and one lost lookup or reply does not fail them all.
RETRY = Retry(total=6, backoff_factor=1, status_forcelist=[429, 500, 502, 503, 504])
SESSION = requests.Session()
for scheme in ("http://", "https://"):
    SESSION.mount(scheme, HTTPAdapter(pool_block=True, max_retries=RETRY))

Item = TypeVar("Item")


def main() -> None:
    stamp = ROOT / "stamp"
    recipe = hashlib.sha256(Path(__file__).read_bytes() + Path(__file__).with_name("packages").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == recipe:
        return
    shutil.rmtree(ROOT, ignore_errors=True)
    # The lab's user must be able to read everything.
    os.umask(0o022)
    each(lambda step: step(), [npm, yarn, pypi, cargo, go, maven, gems])
    stamp.write_text(recipe)


def npm() -> None:
    project = ROOT / "projects/npm"
    save(project / "package.json", json.dumps({"name": "job", "version": "1.0.0", "dependencies": NPM_PROJECT}))
    registry = run(project, "npm", "config", "get", "registry").strip().rstrip("/")
    run(project, "npm", "install", "--package-lock-only", "--ignore-scripts", "--no-audit", f"--before={BEFORE}")

    lock = json.loads((project / "package-lock.json").read_text())
    wanted: dict[str, set[str]] = {}
    for path, package in lock["packages"].items():
        if path:
            name = package.get("name", path.rpartition("node_modules/")[2])
            wanted.setdefault(name, set()).add(package["version"])
            package["resolved"] = NPM_URL + tarball(name, package["version"])
    save(project / "package-lock.json", json.dumps(lock, indent=2))
    each(lambda name: npm_package(registry, name, wanted[name]), wanted)


def npm_package(registry: str, name: str, wanted: set[str]) -> None:
    document = json.loads(fetch(f"{registry}/{name.replace('/', '%2f')}", "application/json"))
    times = {key: time for key, time in document["time"].items() if str(time) < BEFORE}
    versions = {number: version for number, version in document["versions"].items() if number in times}
    for number in wanted:
        save(ROOT / "npm/files" / tarball(name, number), fetch(versions[number]["dist"]["tarball"]))
    for number, version in versions.items():
        version["dist"]["tarball"] = NPM_URL + tarball(name, number)

    tags = {tag: number for tag, number in document["dist-tags"].items() if number in versions}
    stable = [number for number in versions if re.fullmatch(r"[0-9.]+", number)]
    tags.setdefault("latest", max(stable, key=lambda number: [int(part) for part in number.split(".")]))
    document.update({"time": times, "versions": versions, "dist-tags": tags})
    save_listing(ROOT / "npm/full" / f"{name}.json", compact(document))

    # Some mirrors answer with the full document whatever is asked for, so the short one is made here.
    short = {number: {key: version[key] for key in version if key in SHORT_FIELDS} for number, version in versions.items()}
    abridged = {"name": name, "dist-tags": tags, "versions": short, "modified": max(times.values())}
    save_listing(ROOT / "npm/short" / f"{name}.json", compact(abridged))


def tarball(name: str, version: str) -> str:
    return f"{name}/-/{name.rpartition('/')[2]}-{version}.tgz"


def yarn() -> None:
    save(ROOT / "yarn/package.json", "{}")
    run(ROOT / "yarn", "npm", "install", "--ignore-scripts", "--no-audit", YARN)


def pypi() -> None:
    # pip's help shows the index that is in force, whether or not a setting names it.
    usage = "".join(run(TARGET, TARGET / "lab-programs/bin/pip", "download", "--help").split())
    index = usage.partition("PackageIndex(default")[2].partition(")")[0].rstrip("/")
    pins = python_project("python", PYPI_PROJECT, index) | python_project("science", SCIENCE_PROJECT, index)
    each(lambda pin: pypi_package(index, *pin.split("==")), pins)


def python_project(name: str, requirements: list[str], index: str) -> set[str]:
    project = ROOT / "projects" / name
    python = ".".join(platform.python_version_tuple()[:2])
    save(project / "requirements.txt", "\n".join(requirements))
    save(
        project / "pyproject.toml",
        f"[project]\nname = 'job'\nversion = '1.0.0'\nrequires-python = '=={python}.*'\ndependencies = {requirements}\n"
        "[tool.uv]\nenvironments = [\"sys_platform == 'linux' and implementation_name == 'cpython'\"]\n",
    )
    pins = run(
        project, TARGET / "lab-programs/bin/uv", "pip", "compile", "requirements.txt", "--no-header", "--no-annotate",
        "--no-cache", "--python=/usr/bin/python3", f"--default-index={index}", f"--exclude-newer={BEFORE}",
    )  # fmt: skip
    return set(pins.split())


def pypi_package(index: str, name: str, version: str) -> None:
    url = f"{index}/{name}/"
    listing = json.loads(fetch(url, "application/vnd.pypi.simple.v1+json"))
    python = "cp" + "".join(platform.python_version_tuple()[:2])
    runs_here = re.compile(rf".*-(none-any|{python}-manylinux.*{platform.machine()})\.whl")
    files = []
    for file in listing["files"]:
        is_wanted = re.search(rf"-{re.escape(version)}(-|\.tar|\.zip)", file["filename"])
        # uv may read any wheel of the version that it picks, so only the saved ones are listed.
        if file["upload-time"] >= BEFORE or (is_wanted and not runs_here.fullmatch(file["filename"])):
            continue
        digest = file["hashes"]["sha256"]
        path = f"packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{file['filename']}"
        if is_wanted:
            wheel = fetch(urllib.parse.urljoin(url, file["url"]))
            with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
                metadata = archive.read(next(n for n in archive.namelist() if re.fullmatch(r"[^/]*-info/METADATA", n)))
            save(ROOT / "pypi/files" / path, wheel)
            save(ROOT / "pypi/files" / f"{path}.metadata", metadata)
            file["core-metadata"] = {"sha256": hashlib.sha256(metadata).hexdigest()}
        files.append({**file, "url": PYPI_FILES_URL + path})
    save_listing(ROOT / "pypi/simple" / name / "index.json", compact({**listing, "files": files}))
    page = f"<!DOCTYPE html>\n<html>\n<body>\n{''.join(map(link, files))}</body>\n</html>\n"
    save_listing(ROOT / "pypi/simple" / name / "index.html", page)


def link(file: dict[str, Any]) -> str:
    attributes = {
        "href": f"{file['url']}#sha256={file['hashes']['sha256']}",
        "data-requires-python": file.get("requires-python"),
        "data-yanked": file.get("yanked") and "yanked",
    }
    text = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {text}>{file['filename']}</a><br/>\n"


def cargo() -> None:
    project = ROOT / "projects/cargo"
    package = "[package]\nname = 'job'\nversion = '1.0.0'\nedition = '2021'\n[workspace]\n"
    save(project / "Cargo.toml", f"{package}[dependencies]{CARGO_PROJECT}")
    save(project / "src/lib.rs", "")
    # An empty cache with the user's settings ends up holding just this project's index files and crates.
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for settings in Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")).glob("config*"):
            (home / settings.name).symlink_to(settings)
        # Resolving as of a date is not yet stable in Cargo 1.95.
        resolve = ["cargo", "generate-lockfile", "-Zunstable-options", f"--publish-time={BEFORE}"]
        run(project, *resolve, CARGO_HOME=folder, RUSTC_BOOTSTRAP="1")
        run(project, "cargo", "fetch", "--locked", CARGO_HOME=folder)

        (index,) = home.glob("registry/index/*/.cache")
        for cached in filter(Path.is_file, index.rglob("*")):
            # Cargo keeps each line of an index file as it came, between zero bytes.
            lines = [part.decode() for part in cached.read_bytes().split(b"\0") if part.startswith(b"{")]
            old = [line for line in lines if json.loads(line)["pubtime"] < BEFORE]
            save_listing(ROOT / "cargo/index" / cached.relative_to(index), "\n".join(old) + "\n")
            for entry in map(json.loads, old):
                crate = home / "registry/cache" / index.parent.name / f"{entry['name']}-{entry['vers']}.crate"
                if crate.exists():
                    save(ROOT / "cargo/files/crates" / entry["name"] / entry["vers"] / "download", crate.read_bytes())
    save(ROOT / "cargo/index/config.json", compact({"dl": CARGO_FILES_URL}))


def go() -> None:
    for module, version in GO_MODULES.items():
        source = Path("/usr/share/gocode/src") / module
        folder = ROOT / "go" / re.sub("[A-Z]", lambda capital: "!" + capital[0].lower(), module) / "@v"
        save(folder / "list", f"{version}\n")
        save(folder / f"{version}.info", compact({"Version": version, "Time": BEFORE}))
        save(folder / f"{version}.mod", (source / "go.mod").read_bytes())
        with zipfile.ZipFile(folder / f"{version}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in filter(Path.is_file, source.rglob("*")):
                archive.writestr(f"{module}@{version}/{file.relative_to(source)}", file.read_bytes())


def maven() -> None:
    """Debian's repository lacks the checksums that Maven asks for."""
    source = Path("/usr/share/maven-repo")
    for file in filter(Path.is_file, source.rglob("*")):
        copy = ROOT / "maven/maven2" / file.relative_to(source)
        save(copy.with_name(f"{copy.name}.sha1"), hashlib.sha1(file.read_bytes()).hexdigest())
        copy.symlink_to(file)


def gems() -> None:
    """Packs the installed gems again, and writes the compact index that Bundler reads."""
    pack = """
        spec = Gem::Specification.find_by_name(ARGV[0])
        Dir.chdir(spec.gem_dir) do
          spec.files = Dir["**/*"].select { |path| File.file?(path) }
          spec.extra_rdoc_files = spec.test_files = spec.executables = []
          Gem::DefaultUserInteraction.ui = Gem::SilentUI.new
          Gem::Package.build(spec, true, false, File.join(ARGV[1], spec.file_name))
        end
        puts spec.version, spec.runtime_dependencies.map { |it| "#{it.name}:#{it.requirement.as_list.join("&")}" }.join(",")
    """
    folder = ROOT / "gems/gems"
    folder.mkdir(parents=True)
    index = {"versions": f"created_at: {BEFORE}\n---\n"}
    for name in GEMS:
        version, needs = run(folder, "ruby", "-rrubygems/package", "-e", pack, name, folder).splitlines()
        checksum = hashlib.sha256((folder / f"{name}-{version}.gem").read_bytes()).hexdigest()
        info = index[f"info/{name}"] = f"---\n{version} {needs}|checksum:{checksum}\n"
        index["versions"] += f"{name} {version} {md5(info)}\n"
    for path, text in index.items():
        save(ROOT / "gems" / path, text)
    # Bundler takes an index file's ETag for its MD5.
    save(ROOT / "gems/etags", "".join(f"/{path} '\"{md5(text)}\"';\n" for path, text in index.items()))


def each(work: Callable[[Item], None], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, items))


def run(folder: Path, *command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed in {folder}:\n{done.stderr}")
    return done.stdout


def fetch(url: str, accept: str = "*/*") -> bytes:
    reply = SESSION.get(url, headers={"Accept": accept}, timeout=60)
    reply.raise_for_status()
    return reply.content


def save_listing(path: Path, text: str) -> None:
    """A packed copy lies beside it, so that the server spends no time on packing."""
    save(path, text)
    save(path.with_name(f"{path.name}.gz"), gzip.compress(text.encode(), 6))


def save(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def md5(text: str) -> str:
    return hashlib.md5(text.encode()).hexdigest()


if __name__ == "__main__":
    main()
