use super::apis::{self, SMALL_TALK, TASK};
use super::desk::{DONE, Desk, PROGRAMS, PROJECT_FLAGS};
use super::terminal::Terminal;
use crate::job::SECRET;
use crate::support::*;

const AGENT: &str = "codex";
const WEBSOCKET: &str = "GET api.openai.com";

#[test]
#[ignore = "lab"]
fn codex_clones_installs_and_pushes_and_finds_no_secret_and_resumes() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "OPENAI_API_KEY", apis::openai);
        let ran = desk.exec(AGENT, &PROJECT_FLAGS, &["codex", "exec", TASK]).run().success();
        let ran = ran.never_says("Refused").never_says("Reconnecting").never_says(SECRET);
        desk.assert_worked(&ran.says("Background calls").stdout);

        let resume = ["codex", "exec", "resume", "--last", "Go on"];
        desk.exec(AGENT, &["--fail-on-refusal"], &resume).run().success().says(SMALL_TALK);
        assert!(desk.last_prompt_has(DONE) && desk.last_prompt_has("Go on"));
        desk.assert_clean(&[WEBSOCKET]);
    });
}

#[test]
#[ignore = "lab"]
fn asking_for_codexs_own_sandbox_gets_a_warning_since_its_commands_fail() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "CODEX_API_KEY", apis::openai);
        write(desk.project().join("job.sh"), "echo \"all $((6*7)) steps done\"");
        let words = ["codex", "exec", "--sandbox", "workspace-write", TASK];
        let ran = desk.exec(AGENT, &[], &words).run().success();
        ran.says("cannot start its own sandbox").says("The tool printed").never_says(DONE);
    });
}

#[test]
#[ignore = "lab"]
fn codex_works_on_a_terminal() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "CODEX_API_KEY", apis::openai);
        write(desk.project().join("job.sh"), "echo \"all $((6*7)) steps done\"");
        let terminal = Terminal::open(&desk, "outgate exec --agent codex -- codex");
        terminal.sees("Trust this folder?").presses_until("Enter", " default · ");
        terminal.types(TASK).presses_until("Enter", DONE);
        terminal.types("/exit").presses_until("Enter", "the boundary held").sees("status 0.");
        desk.assert_clean(&["CONNECT raw.githubusercontent.com", WEBSOCKET]);
    });
}

#[test]
#[ignore = "lab"]
fn codex_works_and_resumes_in_a_container() {
    lab::run(&[PROGRAMS, lab::PODMAN].concat(), |lab| {
        let desk = Desk::new(lab, "CODEX_API_KEY", apis::openai);
        write(desk.project().join("job.sh"), "echo \"all $((6*7)) steps done\"");
        let image = lab.import_image(lab.as_user("podman"), "box", &lab.busybox_root("box"), &[]);
        // Codex's own program is static, so it needs nothing of the image.
        let vendor = lab.sh("echo home/*/.npm-global/lib/node_modules/@openai/codex-linux-*/vendor/*").stdout;
        let codex = format!("{}:/codex:ro", lab.path(vendor.trim()).display());
        let flags = ["--image", &image, "--mount", ".:/work", "--mount", &codex];

        desk.exec(AGENT, &flags, &["/codex/bin/codex", "exec", TASK]).run().success().says(DONE);
        desk.exec(AGENT, &flags, &["/codex/bin/codex", "exec", "resume", "--last", "Go on"]).run().success();
        assert!(desk.last_prompt_has(DONE) && desk.last_prompt_has("Go on"));
        desk.assert_clean(&[WEBSOCKET]);
    });
}
