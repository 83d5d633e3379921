use super::apis::{self, PAGE, SMALL_TALK, TASK};
use super::desk::{DONE, Desk, PROGRAMS, PROJECT_FLAGS};
use super::terminal::Terminal;
use crate::job::SECRET;
use crate::support::*;

const AGENT: &str = "claude-code";

#[test]
#[ignore = "lab"]
fn claude_code_clones_installs_and_pushes_and_finds_no_secret() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "ANTHROPIC_API_KEY", apis::anthropic);
        let ran = desk.exec(AGENT, &PROJECT_FLAGS, &["claude", "-p", TASK, "--allowedTools", "Bash"]).run();
        desk.assert_worked(&ran.success().never_says("Refused").never_says(SECRET).stdout);
        desk.assert_clean(&[]);
        assert!(desk.api.requests().iter().all(|request| request.header("x-api-key") == Some(SECRET)));
    });
}

#[test]
#[ignore = "lab"]
fn an_oauth_token_goes_as_bearer_and_only_its_own_project_resumes_a_conversation() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "CLAUDE_CODE_OAUTH_TOKEN", apis::anthropic);
        let first = ["claude", "-p", "Remember the heron", "--output-format", "json"];
        let first = desk.exec(AGENT, &[], &first).run().success().says(SMALL_TALK).json();
        let session = first["session_id"].as_str().unwrap();

        let mut resume = desk.exec(AGENT, &[], &["claude", "-p", "Go on", "--resume", session]);
        resume.run().success().says(SMALL_TALK);
        assert!(desk.last_prompt_has("Remember the heron") && desk.last_prompt_has("Go on"));
        resume.current_dir(lab.user_home().join("other")).run().failure().says("No conversation found");

        desk.assert_clean(&[]);
        let bearer = format!("Bearer {SECRET}");
        assert!(desk.api.requests().iter().all(|request| request.header("authorization") == Some(&bearer)));
    });
}

#[test]
#[ignore = "lab"]
fn claude_code_works_on_a_terminal_and_resumes_there() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "ANTHROPIC_API_KEY", apis::anthropic);
        write(desk.project().join("job.sh"), "echo \"all $((6*7)) steps done\"");
        let line = "outgate exec --agent claude-code -- claude";

        let terminal = Terminal::open(&desk, line);
        terminal
            .sees("Trust this folder?")
            .presses_until("Down", "❯ Yes")
            .presses_until("Enter", "Claude Code v");
        terminal.types(TASK).presses_until("Enter", "sh -e job.sh").sees("Do you want to proceed?");
        terminal.presses_until("Down", "❯ Yes").presses_until("Enter", DONE);
        terminal.types("/exit").presses_until("Enter", "the boundary held").sees("status 0.");

        let terminal = Terminal::open(&desk, &format!("{line} --resume"));
        terminal.sees("Resume session").presses_until("Enter", DONE);
        terminal.types("/exit").presses_until("Enter", "the boundary held").sees("status 0.");
        desk.assert_clean(&[]);
    });
}

#[test]
#[ignore = "lab"]
fn claude_code_fetches_a_page_from_an_allowed_host() {
    lab::run(PROGRAMS, |lab| {
        let desk = Desk::new(lab, "ANTHROPIC_API_KEY", apis::anthropic);
        let site = lab.https("docs.example.test", |_| Response::ok("A page"));
        let words = ["claude", "-p", PAGE, "--allowedTools", "WebFetch"];
        desk.exec(AGENT, &["--allow", "docs.example.test", "--home", "private"], &words).run().success();
        assert_eq!(site.requests().len(), 1);
        assert!(desk.api.requests().iter().any(|request| request.path() == "/api/web/domain_info"));
        assert!(!lab.user_home().join(".local/share/outgate").exists());
        desk.assert_clean(&[]);
    });
}
