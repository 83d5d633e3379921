//! The image's own settings, which are as untrusted as the command.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::podman::{self, Podman};
use crate::sandbox::exec::error::Error;

/// Podman uses this `PATH` for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Prefixes of the annotations that only describe an image. deploy/run-job has the same list.
const DESCRIPTIVE: [&str; 4] =
    ["org.opencontainers.image.", "org.label-schema.", "com.docker.official-images.", "vnd.docker."];

/// A part of `podman image inspect`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    pub digest: String,
    annotations: Option<BTreeMap<String, String>>,
    config: Settings,
}

/// A part of an image's or a container's `Config`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    env: Option<Vec<String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Image {
    /// Pulls the image if it is missing.
    pub fn find(podman: &Podman, name: &str) -> Result<Self, Error> {
        let inspect =
            |name: &str| podman.json(&["image", "inspect", "--", name]).map(|[image]: [Self; 1]| image);
        inspect(name).or_else(|_| inspect(&podman.pull(name)?))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.config.variable(name)
    }

    /// Flags that keep Podman's own variables out of the container. Podman fills an entry without `=`, such
    /// as `HOME` or `*`, from its environment (CVE-2026-57231).
    pub fn variable_flags(&self) -> impl Iterator<Item = String> {
        podman::VARIABLES.into_iter().map(|name| match self.config.variable(name) {
            Some(value) => format!("--env={name}={value}"),
            None if name == "PATH" => format!("--env=PATH={DEFAULT_PATH}"),
            None => format!("--unsetenv={name}"),
        })
    }

    /// Checks the settings of a container that was made from this image, before a runtime acts on them.
    /// `is_given` says whether outgate itself gave the container a variable.
    pub fn check(&self, container: &Settings, is_given: impl Fn(&str) -> bool) -> Result<(), Error> {
        let leaked = podman::VARIABLES.into_iter().find(|&name| {
            let expected = self.config.variable(name).or((name == "PATH").then_some(DEFAULT_PATH));
            !is_given(name) && container.variable(name).is_some_and(|value| Some(value) != expected)
        });
        if let Some(name) = leaked {
            return Err(Error::Unavailable(format!(
                "Podman gave the container its own {name}; take entries without \"=\" out of the image's Env"
            )));
        }
        // Runtimes and hooks take orders from annotations, such as to keep the user's groups or to load
        // another seccomp filter. No flag removes one.
        let inherited = self.annotations.iter().flatten().find(|&(name, value)| {
            container.annotations.as_ref().and_then(|annotations| annotations.get(name)) == Some(value)
                && !DESCRIPTIVE.iter().any(|prefix| name.starts_with(prefix))
        });
        match inherited {
            None => Ok(()),
            Some((name, _)) => Err(Error::Unavailable(format!(
                "Podman gave the container the image's annotation {name:?}, which could loosen the sandbox; \
                 rebuild the image without it, or use Podman 4.6 or later"
            ))),
        }
    }
}

impl Settings {
    fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().flatten().rev().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_container_with_one_of_podmans_own_variables_is_refused() {
        let image: Image =
            from_value(json!({"Id": "", "Digest": "", "Config": {"Env": ["HOME=/app", "*"]}})).unwrap();
        let check = |entry: &str, is_given: bool| {
            image.check(&from_value(json!({"Env": [entry]})).unwrap(), |_| is_given).is_ok()
        };
        assert!(check("HOME=/app", false) && check("USER=someone", true));
        assert!(!check("HOME=/home/someone", false) && !check("USER=someone", false));
    }
}
