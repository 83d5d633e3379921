//! Runs each target once on each of its seeds. This needs neither cargo-fuzz nor instrumentation.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn every_target_holds_on_its_seeds() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let programs = Path::new(env!("CARGO_BIN_EXE_rules")).parent().unwrap();
    for source in paths_in(&root.join("fuzz_targets")).iter().filter(|path| path.is_file()) {
        let target = source.file_stem().unwrap();
        let seeds = paths_in(&root.join("seeds").join(target));
        assert!(!seeds.is_empty(), "{target:?} has no seeds");
        let ran = Command::new(programs.join(target)).args(&seeds).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.success(), "{target:?} failed:\n{said}");
        assert_eq!(said.matches("Executed ").count(), seeds.len(), "{target:?} skipped seeds:\n{said}");
    }
}

fn paths_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    entries.map(|entry| entry.unwrap().path()).collect()
}
