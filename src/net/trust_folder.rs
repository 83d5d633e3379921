//! A folder that a sandbox mounts, with the roots that its clients must trust. It never holds a key.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::roots::{self, certificates, java_store, to_pem};

pub const BUNDLE: &str = "ca-bundle.pem";
pub const JAVA_STORE: &str = "cacerts";
pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const APT_CONFIG: &str = "apt.conf";
/// It has the variables as an engine's `--env-file` takes them, and is empty if no host is inspected.
const ENV_FILE: &str = "trust.env";
/// Each file is written under this name first, so that no client reads half of one.
const UNFINISHED: &str = ".unfinished";

/// Most of these replace the client's own roots, which is why the bundle holds the machine's too.
pub const VARIABLES: [&str; 15] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "PERL_LWP_SSL_CA_FILE",
];

/// Writes the folder of `serve --trust-dir`. `trusted` are the files of `tls.trust`.
pub fn publish(folder: &Path, ca_pem: Option<&str>, trusted: &[PathBuf]) -> Result<(), String> {
    let attempt = || {
        let folder = &std::path::absolute(folder)?;
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        refuse_other_files(folder)?;
        let variables = write(folder, ca_pem, roots::in_files(trusted)?)?;
        // Without a CA, a sandbox is better off with its own roots.
        let lines = variables.iter().filter(|_| ca_pem.is_some());
        let text: String = lines.map(|(name, value)| format!("{name}={value}\n")).collect();
        replace(folder, ENV_FILE, text.as_bytes())
    };
    attempt().map_err(|error: io::Error| format!("cannot use --trust-dir {}: {error}", folder.display()))
}

/// Writes the CA, the `added` roots and the system's for each kind of client, and gives the variables that
/// point to them. The sandbox must see `folder` at the same absolute path.
pub fn write(folder: &Path, ca_pem: Option<&str>, added: Vec<String>) -> io::Result<Vec<(String, String)>> {
    let all = [certificates(ca_pem.unwrap_or_default().as_bytes()), added, roots::of_system()].concat();
    let path = |name| folder.join(name).display().to_string();
    replace(folder, BUNDLE, &to_pem(&all))?;
    replace(folder, JAVA_STORE, &java_store(&all))?;
    replace(folder, APT_CONFIG, format!("Acquire::https::CAInfo \"{}\";\n", path(BUNDLE)).as_bytes())?;

    let mut variables = Vec::from(VARIABLES.map(|name| (name.to_owned(), path(BUNDLE))));
    variables.push(("APT_CONFIG".into(), path(APT_CONFIG)));
    variables.push((JAVA_OPTIONS.into(), format!("-Djavax.net.ssl.trustStore={}", path(JAVA_STORE))));
    Ok(variables)
}

/// A sandbox reads all of the folder, so it must not be the one with the CA's key, the log or the control socket.
fn refuse_other_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if ![BUNDLE, JAVA_STORE, APT_CONFIG, ENV_FILE, UNFINISHED, "lost+found"]
            .iter()
            .any(|own| name == *own)
        {
            let problem = format!("it holds {name:?}, which sandboxes would see; name a folder of its own");
            return Err(io::Error::other(problem));
        }
    }
    Ok(())
}

/// Every user of a sandbox must be able to read the file, whatever the umask is.
fn replace(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let unfinished = folder.join(UNFINISHED);
    fs::write(&unfinished, bytes)?;
    fs::set_permissions(&unfinished, Permissions::from_mode(0o644))?;
    fs::rename(unfinished, folder.join(name))
}
