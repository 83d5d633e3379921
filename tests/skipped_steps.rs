//! No step of the pipeline can be skipped: the program does not compile without it.
//!
//! It takes a `cargo check` of a copy of the program, so it runs with the lints: `cargo test --test skipped_steps`.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

const PRIVATE: &str = "private fields";
const MISMATCH: &str = "mismatched types";

/// Each has a step's name, its call in `steps.rs`, the best that code could put in its place, and the compiler's answer.
const SKIPS: [(&str, &str, &str, &str); 8] = [
    (
        "limits",
        "let mut admitted = limits::admit(&context)",
        "let mut admitted = Ok(Admitted { context: &context, environment: context.open_environment()? })",
        PRIVATE,
    ),
    ("rules", "admitted.permit(&destination.target).await?", "crate::policy::Permit {}", PRIVATE),
    ("request_rules", "payload.screen(incoming, admitted, &permit).await?", "incoming", MISMATCH),
    ("guard", "resolve::route(admitted, permit).await?", "crate::policy::Route {}", PRIVATE),
    (
        "credential",
        "payload.add_credential(screened, admitted, &route).await?",
        "(screened, crate::net::Traffic::Stream)",
        MISMATCH,
    ),
    ("connect", "connect::connect(admitted, route, pooled, traffic).await?", "connect::Origin {}", PRIVATE),
    (
        "first_bytes",
        "payload.check_first_bytes(outgoing, admitted, &mut origin).await?",
        "(crate::proxy::conn::Passage::new(origin.route(), crate::proxy::conn::Scrutiny::Raw), outgoing)",
        MISMATCH,
    ),
    (
        "record",
        "record::allow(context, subject(payload), passed).await?",
        "Allowed { flow: record::OpenFlow {}, origin: passed.origin, identity: context.identity }",
        PRIVATE,
    ),
];

#[test]
fn the_program_does_not_compile_with_a_step_left_out() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let copy = scratch.join("skipped-steps");
    if copy.exists() {
        fs::remove_dir_all(&copy).unwrap();
    }
    fs::create_dir_all(&copy).unwrap();
    for entry in project.read_dir().unwrap().map(Result::unwrap) {
        if !["src", "target", ".git"].iter().any(|name| entry.file_name() == *name) {
            symlink(entry.path(), copy.join(entry.file_name())).unwrap();
        }
    }
    assert!(Command::new("cp").arg("-r").arg(project.join("src")).arg(&copy).status().unwrap().success());

    // Each skip gets a module of its own beside the real one, so that one run of the compiler answers for all.
    let pipeline = copy.join("src/proxy/pipeline");
    let steps = fs::read_to_string(pipeline.join("steps.rs")).unwrap();
    let mut modules = fs::read_to_string(pipeline.join("mod.rs")).unwrap();
    for (step, call, stand_in, _) in SKIPS.into_iter().chain([("nothing", "", "", "")]) {
        assert!(steps.contains(call), "steps.rs no longer has `{call}`");
        fs::write(pipeline.join(format!("without_{step}.rs")), steps.replacen(call, stand_in, 1)).unwrap();
        modules += &format!("mod without_{step};\n");
    }
    fs::write(pipeline.join("mod.rs"), modules).unwrap();

    let mut check = Command::new(env!("CARGO"));
    check.args(["check", "--offline", "--lib", "--message-format", "short", "--target-dir"]);
    let output = check.arg(scratch.parent().unwrap()).current_dir(&copy).output().unwrap();
    let output = String::from_utf8_lossy(&output.stderr);
    let errors_of = |step: &str| -> Vec<_> {
        let file = format!("without_{step}.rs:");
        output.lines().filter(|line| line.contains(&file) && line.contains(" error")).collect()
    };
    assert_eq!(errors_of("nothing"), [""; 0]);
    for (step, _, _, answer) in SKIPS {
        assert!(
            errors_of(step).iter().any(|error| error.contains(answer)),
            "{step} can be skipped:\n{output}"
        );
    }
}
