//! Where programs usually keep their logins. `docs/reference/exec.md` repeats these lists.

use std::env;
use std::path::{Path, PathBuf};

use crate::sandbox::probe::privileges::engine_sockets;

const IN_HOME: &str = "\
    .ssh .gnupg .netrc .git-credentials .password-store .pgpass .vault-token \
    .aws .azure .kube .oci .boto .s3cfg .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json \
    .docker .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials \
    .m2/settings-security.xml .composer/auth.json .nuget/NuGet/NuGet.Config \
    .cache/huggingface/token .cache/huggingface/stored_tokens .local/share/uv/credentials \
    .local/share/keyrings .local/share/gem/credentials .claude/.credentials.json .codex/auth.json";

const IN_CONFIG: &str = "\
    gh glab-cli hub tea git/credentials gcloud doctl rclone op sops containers/auth.json helm/registry \
    pypoetry/auth.toml composer/auth.json github-copilot";

/// Variables that move a store, and the store's place below the path that each holds.
const MOVED_BY: &[(&str, &str)] = &[
    ("AWS_CONFIG_FILE", ""),
    ("AWS_SHARED_CREDENTIALS_FILE", ""),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", ""),
    ("AZURE_CONFIG_DIR", ""),
    ("BOTO_CONFIG", ""),
    ("CARGO_HOME", "credentials"),
    ("CARGO_HOME", "credentials.toml"),
    ("CLAUDE_CONFIG_DIR", ".credentials.json"),
    ("CLOUDSDK_CONFIG", ""),
    ("CODEX_HOME", "auth.json"),
    ("COMPOSER_HOME", "auth.json"),
    ("DOCKER_CONFIG", ""),
    ("GH_CONFIG_DIR", ""),
    ("GIT_SSL_KEY", ""),
    ("GLAB_CONFIG_DIR", ""),
    ("GNUPGHOME", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("HELM_REGISTRY_CONFIG", ""),
    ("HF_HOME", "stored_tokens"),
    ("HF_HOME", "token"),
    ("HF_TOKEN_PATH", ""),
    ("KUBECONFIG", ""),
    ("NETRC", ""),
    ("OCI_CLI_CONFIG_FILE", ""),
    ("PASSWORD_STORE_DIR", ""),
    ("PGPASSFILE", ""),
    ("POETRY_CONFIG_DIR", "auth.toml"),
    ("PULUMI_HOME", "credentials.json"),
    ("RCLONE_CONFIG", ""),
    ("REGISTRY_AUTH_FILE", ""),
    ("SOPS_AGE_KEY_FILE", ""),
    ("SSL_CLIENT_CERT", ""),
    ("TF_CLI_CONFIG_FILE", ""),
    ("UV_CREDENTIALS_DIR", ""),
    ("XDG_CACHE_HOME", "huggingface/token"),
    ("XDG_DATA_HOME", "gem/credentials"),
    ("XDG_DATA_HOME", "keyrings"),
    ("XDG_DATA_HOME", "uv/credentials"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
];

/// What only root can read, and what services are handed.
const OF_THE_SYSTEM: &str = "\
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/ssh/ssh_host_rsa_key \
    /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key /run/secrets /run/credentials";

pub fn of_user() -> Vec<PathBuf> {
    let home = env::home_dir().filter(|home| home.is_absolute());
    let config =
        [env::var_os("XDG_CONFIG_HOME").map(PathBuf::from), home.as_ref().map(|home| home.join(".config"))];
    let below =
        |folder: PathBuf, names: &'static str| names.split_whitespace().map(move |name| folder.join(name));
    let moved = MOVED_BY.iter().flat_map(|(variable, name)| {
        let paths = env::var_os(variable).unwrap_or_default();
        env::split_paths(&paths).map(|path| path.join(name).components().collect()).collect::<Vec<PathBuf>>()
    });

    let in_home = home.into_iter().flat_map(|home| below(home, IN_HOME));
    let in_config = config.into_iter().flatten().flat_map(|config| below(config, IN_CONFIG));
    in_home.chain(in_config).chain(moved).filter(|path| is_present(path)).collect()
}

pub fn of_system() -> impl Iterator<Item = PathBuf> {
    let files = OF_THE_SYSTEM.split_whitespace().map(PathBuf::from);
    files.chain(engine_sockets()).filter(|path| is_present(path))
}

/// What stands in for a store's file. Where a program would reject an empty one, it is the emptiest that is valid.
pub fn emptied(path: &Path) -> &'static str {
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "settings-security.xml" => "<settingsSecurity/>\n",
        "NuGet.Config" => "<configuration/>\n",
        name if name.ends_with(".json") => "{}\n",
        _ => "",
    }
}

/// A variable often turns a store off by naming /dev/null.
fn is_present(path: &Path) -> bool {
    path.is_absolute() && path.canonicalize().is_ok_and(|real| real != Path::new("/dev/null"))
}
