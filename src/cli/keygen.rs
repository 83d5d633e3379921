//! `outgate keygen`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::print_json;
use super::{Failure, Outcome};
use crate::audit::keys::SigningKey;

#[derive(clap::Args)]
pub struct Args {
    /// Where the private key goes. Its public half goes to FILE.pub
    file: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let private = args.file;
    let public = private.with_added_extension("pub");
    let (key, pem) = SigningKey::generate().map_err(Failure::no)?;

    create(&private, &pem, 0o600)?;
    if let Err(failure) = create(&public, &key.public().to_pem(), 0o644) {
        // A new key beside an old public half would fail every verification.
        let _ = fs::remove_file(&private);
        return Err(failure);
    }

    let private = private.to_string_lossy();
    let public = public.to_string_lossy();
    if args.json {
        print_json(&serde_json::json!({"private": private, "public": public, "key": key.public_base64()}))?;
    } else {
        let mut out = io::stdout().lock();
        writeln!(out, "private: {private} (for `serve --key`; keep it on the proxy's host)")?;
        writeln!(out, "public: {public} (for `log verify --key`; give it to auditors)")?;
        writeln!(out, "key: {}", key.public())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The mode is set as the file is made, so nobody else can open it in between.
fn create(path: &Path, text: &str, mode: u32) -> Result<(), Failure> {
    let failure = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::usage(format_args!(
            "{} exists, and keygen never overwrites: old logs may need that key. Choose another name",
            path.display()
        )),
        _ => Failure::usage(format_args!("cannot write {}: {error}", path.display())),
    };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path).map_err(failure)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(|error| {
        let _ = fs::remove_file(path);
        failure(error)
    })
}
