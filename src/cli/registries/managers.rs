//! How each package manager is made to fetch one small package through a given proxy.
//!
//! Each starts in an empty folder with an empty cache, so that it must ask every host. None runs
//! what it fetched. The proxy is given by flag, since the user's settings may name another.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::config::registries::settings::Settings;

#[derive(Default)]
pub struct Fetch {
    /// The arguments of each run of the program.
    pub steps: Vec<Vec<String>>,
    pub variables: Vec<(&'static str, PathBuf)>,
}

/// Readies the empty `folder` for one of the programs of `settings`, and the proxy at this URL.
pub fn prepare(program: &str, settings: &Settings, folder: &Path, proxy: &str) -> io::Result<Fetch> {
    match program {
        "npm" => npm(folder, proxy),
        "yarn" => yarn(folder, proxy),
        "pip" => Ok(pip(proxy)),
        "uv" => Ok(uv()),
        "cargo" => cargo(&settings.cargo_home(), folder, proxy),
        _ => apt(folder, proxy),
    }
}

fn npm(folder: &Path, proxy: &str) -> io::Result<Fetch> {
    // Without this, npm looks for a project, and for its settings, in the folders above.
    fs::write(folder.join("package.json"), "{}")?;
    let step = format!(
        "pack ms --ignore-scripts --loglevel=error --no-update-notifier --cache=cache --fetch-retries=0 \
         --proxy={proxy} --https-proxy={proxy} --noproxy=none.invalid"
    );
    Ok(Fetch { steps: vec![words(&step)], ..Fetch::default() })
}

/// Yarn has a default registry of its own.
fn yarn(folder: &Path, proxy: &str) -> io::Result<Fetch> {
    fs::write(folder.join("package.json"), "{}")?;
    let step = format!(
        "info ms version --silent --non-interactive --cache-folder=cache --proxy={proxy} --https-proxy={proxy}"
    );
    // Otherwise Corepack's stand-in for Yarn would download and run it.
    Ok(Fetch { steps: vec![words(&step)], variables: vec![("COREPACK_ENABLE_NETWORK", "0".into())] })
}

fn pip(proxy: &str) -> Fetch {
    let step = format!(
        "download six --quiet --no-deps --only-binary=:all: --no-cache-dir --no-input --retries=0 \
         --disable-pip-version-check --proxy={proxy}"
    );
    Fetch { steps: vec![words(&step)], variables: vec![("PIP_REQUIRE_VIRTUALENV", "0".into())] }
}

fn uv() -> Fetch {
    let step =
        "pip install six --quiet --no-deps --only-binary=:all: --no-cache --target=out --no-python-downloads";
    Fetch { steps: vec![words(step)], variables: vec![("UV_HTTP_RETRIES", "0".into())] }
}

/// Cargo keeps its cache and its settings in one folder, so it gets a new one with links to the settings.
fn cargo(own: &Path, folder: &Path, proxy: &str) -> io::Result<Fetch> {
    let scratch = folder.join("home");
    fs::create_dir(&scratch)?;
    for file in ["config.toml", "config", "credentials.toml", "credentials"] {
        if own.is_absolute() && own.join(file).is_file() {
            std::os::unix::fs::symlink(own.join(file), scratch.join(file))?;
        }
    }
    let manifest = "[package]\nname = 'empty'\nversion = '0.0.0'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("lib.rs"), "")?;
    let step =
        |command| words(&format!("{command} --quiet --config=http.proxy='{proxy}' --config=net.retry=0"));
    Ok(Fetch { steps: vec![step("add itoa"), step("fetch")], variables: vec![("CARGO_HOME", scratch)] })
}

/// apt reads every source's index into the folder. The hooks that would act on the system are switched off.
fn apt(folder: &Path, proxy: &str) -> io::Result<Fetch> {
    let cleared = [
        "APT::Update::Pre-Invoke",
        "APT::Update::Post-Invoke",
        "APT::Update::Post-Invoke-Success",
        "APT::Update::Post-Invoke-Stats",
        "Acquire::http::Proxy",
        "Acquire::https::Proxy",
        "Acquire::http::Proxy-Auto-Detect",
        "Acquire::https::Proxy-Auto-Detect",
        "Acquire::http::ProxyAutoDetect",
    ];
    fs::write(folder.join("apt.conf"), cleared.map(|key| format!("#clear {key};\n")).concat())?;
    fs::create_dir_all(folder.join("lists/partial"))?;
    let options = [
        format!("Dir::State::Lists={}", folder.join("lists").display()),
        format!("Dir::Cache={}", folder.display()),
        format!("Acquire::http::Proxy={proxy}"),
        format!("Acquire::https::Proxy={proxy}"),
        "Acquire::Languages=none".into(),
        "Acquire::Retries=0".into(),
        "APT::Update::Error-Mode=any".into(),
    ];
    let options = || options.iter().flat_map(|option| ["-o".into(), option.clone()]);
    let step = |command| words(&format!("{command} -qq -c apt.conf")).into_iter().chain(options()).collect();
    Ok(Fetch { steps: vec![step("update"), step("download hello")], ..Fetch::default() })
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
