//! The console in Chromium, on a running `exec`.

use std::fs::File;
use std::path::PathBuf;

use crate::job::{Job, finish};
use crate::support::lab::browser::Browser;
use crate::support::*;

const POLICY: &str = "environments: {agent: {allow: [], limits: {upload: 64KiB, download: 10MiB}}}";
const SCRIPT: &str = r#"
    touch started
    curl -fsS http://docs.example.test/ > docs &
    curl -sS http://github.com/ > refused
    wait
    for turn in 1 2 3; do curl -fsS --data-binary @docs http://docs.example.test/ > /dev/null; done
    curl -sS http://docs.examp1e.test/ > /dev/null &
    curl -sS --limit-rate 1 http://docs.example.test/slow > /dev/null &
    until [ -e go ]; do sleep 0.05; done
    curl -fsS http://late.example.test/ > late
    sleep 600"#;

/// With `OUTGATE_SCREENSHOTS=DIR`, it saves a picture of each view. `run.png` is the README's.
#[test]
#[ignore = "lab"]
fn one_host_is_allowed_and_another_denied_in_the_browser_and_the_export_has_both() {
    lab::run(&["chromium", "curl"], |lab| {
        let docs = lab.http("docs.example.test", |request| match request.path() {
            "/slow" => Response::ok(vec![b'x'; 3 << 20]).with("Content-Type", "text/plain"),
            _ => Response::ok("the docs ".repeat(1200)),
        });
        let (denied, _late) = (
            lab.http("github.com", |_| Response::ok("")),
            lab.http("late.example.test", |_| Response::ok("late")),
        );
        let job = Job::of_user(lab);
        job.write("../policy.yaml", POLICY);
        job.outside("mkdir ../keys && outgate keygen ../keys/signing.key").success();
        let flags = "-c ../policy.yaml --ask --console 127.0.0.1:8890 --run fix-build --key ../keys/signing.key --label ticket=<img/src=x>";
        let mut command = job.exec(flags, SCRIPT);
        command.stderr(File::create(lab.path("stderr")).unwrap());
        let mut exec = job.start(command);
        let said = log::text(&lab.path("stderr"));
        let link = said.split_whitespace().find(|word| word.contains("#login=")).unwrap();

        let mut browser = Browser::start(lab);
        let look = |browser: &mut Browser, name: &str| {
            if let Some(folder) = std::env::var_os("OUTGATE_SCREENSHOTS") {
                std::thread::sleep(std::time::Duration::from_secs(3));
                browser.evaluate("scrollTo(0, 0)");
                browser.screenshot(&PathBuf::from(folder).join(format!("{name}.png")));
            }
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth > innerWidth"),
                false,
                "{name}"
            );
        };
        browser.open("http://127.0.0.1:8890/");
        browser.sees("#login", "Sign in");
        look(&mut browser, "login");
        browser.open(link);
        browser.sees("#runs", "<img/src=x>");
        look(&mut browser, "runs");

        browser.keys("3");
        browser.sees("#waiting", "2");
        browser.sees(".question", "in the preset github");
        look(&mut browser, "questions");
        browser.click("[data-host='github.com'] .danger");
        browser.sees("#waiting", "1");
        wait_until("the second question to be answered by its key", || {
            browser.evaluate("document.querySelector(\"[data-host='docs.example.test']\")?.focus()");
            browser.keys("y");
            !docs.requests().is_empty()
        });

        browser.keys("1");
        browser.sees("#runs", "fix-build");
        browser.keys("j\n");
        browser.sees("#decision-list", "APPROVAL_DENIED");
        browser.sees("#decision-list", "ALLOWED_BY_GRANT");
        browser.sees(".question", "looks like docs.example.test");
        browser.sees("#budgets", "of 64");
        look(&mut browser, "run");
        browser.resize(1200, 2600);
        look(&mut browser, "whole-run");
        browser.resize(390, 1400);
        look(&mut browser, "narrow");
        browser.resize(1200, 900);

        browser.click("#grant [name=rule]");
        browser.keys("late.example.test");
        browser.click("#grant [name=reason]");
        browser.keys("one more\n");
        browser.sees("#held", "one more");
        job.write("go", "");
        wait_until("the command to go on", || {
            std::fs::read(job.path("late")).is_ok_and(|text| text == b"late")
        });
        browser.click("#held tr:last-child button");
        browser.sees("#toast", "Revoked");
        browser.click("[data-export=jsonl]");
        wait_until("the download", || lab.path("downloads/fix-build.jsonl").exists());
        lab.sh("outgate log verify downloads/fix-build.jsonl --allow-open").success();

        browser.open("http://127.0.0.1:8890/refusals?q=ticket");
        browser.sees("#all-refusals", "github.com");
        look(&mut browser, "refusals");
        browser.open("http://127.0.0.1:8890/runs/other");
        browser.sees("#problem", "no run other");
        look(&mut browser, "unknown");
        browser.open("http://127.0.0.1:8890/runs/fix-build");
        browser.click("#actions .danger");
        look(&mut browser, "confirm");
        browser.click("#confirm-yes");
        assert_eq!(finish(&mut exec).code(), Some(137));
        browser.sees("#offline", "connection to outgate is lost");
        look(&mut browser, "offline");

        assert_eq!(browser.errors, [Value::Null; 0]);
        let is_own = |url: &&String| {
            ["http://127.0.0.1:8890/", "data:", "blob:"].iter().any(|own| url.starts_with(own))
        };
        assert_eq!(browser.requests.iter().find(|url| !is_own(url)), None);
        assert!(job.read("docs").starts_with("the docs") && job.read("refused").contains("APPROVAL_DENIED"));
        assert!(denied.connections().is_empty() && !lab.dns.names().contains(&"github.com".into()));
        job.outside("outgate log export --last -o ../run.jsonl && outgate log verify ../run.jsonl --key ../keys/signing.key.pub").success();
        for pattern in [
            json!({"action": "grant", "rule": "docs.example.test:80", "by": lab::USER}),
            json!({"action": "ask_deny", "host": "github.com", "by": lab::USER}),
            json!({"event": "run_end", "why": "stopped"}),
        ] {
            assert_eq!(log::records(&job.path("../run.jsonl"), &pattern).len(), 1, "{pattern}");
        }
    });
}
