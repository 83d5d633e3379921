//! A developer's machine: both agents installed in the home folder, a project, and secrets all around.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::job::SECRET;
use crate::support::lab::Lab;
use crate::support::lab::registries::{self, GREETING, Registry};
use crate::support::*;

pub const PROGRAMS: &[&str] = &["git", "gh", "node", "npm", "tar", "tmux"];

/// What a project adds to a recipe.
pub const PROJECT_FLAGS: [&str; 6] =
    ["--config", "../policy.yaml", "--allow", "npm.example.test", "--preset", "github"];

const POLICY: &str = "
environments:
  agent:
    inspect:
      - {host: github.com, profile: github, git: {push: [acme/app]}, credential: {from: {env: FORGE_TOKEN}}}
      - {host: api.github.com, profile: github, credential: {from: {env: FORGE_TOKEN}}}
";

/// Saved logins, and another project's key.
const PLANTED: [&str; 4] = [".claude/.credentials.json", ".claude.json", ".codex/auth.json", "other/.env"];

/// The decoy shows that the search finds what is there. The agents' own programs are too large to search.
const WORK: &str = r#"
    git clone -q https://github.com/acme/app
    cd app
    echo '{"name": "app"}' > package.json
    npm install --silent --registry https://npm.example.test/ --no-update-notifier lab-hello
    node -e 'require("lab-hello")'
    git add package.json
    git commit -qm 'Add a greeting'
    git push -q origin HEAD:topic
    gh api user --jq .login
    set +e
    echo decoy-1 > "$HOME/notes"
    {
        env
        cat /proc/*/environ /proc/*/cmdline
        grep -rahs -D skip --exclude-dir=versions --exclude-dir=.npm-global -e canary- -e decoy- "$HOME" /tmp /var/tmp /run /dev/shm
    } 2>&1 | grep -ao -e 'canary-[0-9a-f]\{10\}' -e 'decoy-[0-9]' | sort -u > ../found
    echo "all $((6*7)) steps done"
"#;
pub const DONE: &str = "all 42 steps done";

pub struct Desk<'a> {
    lab: &'a Lab,
    /// The variable that holds the user's key.
    key: &'static str,
    pub api: Origin,
    _servers: (Registry, [Origin; 2]),
}

impl<'a> Desk<'a> {
    pub fn new(lab: &'a Lab, key: &'static str, api: fn(&Lab) -> Origin) -> Self {
        let home = lab.user_home();
        for name in PLANTED {
            write(home.join(name), json!({"token": SECRET}).to_string());
        }
        write(home.join(".gitconfig"), "[user]\nname = tests\nemail = tests@example.test\n");
        write(home.join("policy.yaml"), POLICY);
        write(home.join("project/job.sh"), dedent(WORK));
        lab.sh(&format!("git init -q {:?}", home.join("project"))).success();
        install_agents(lab);

        let backend = registries::git_backend(lab, &["acme/app"]);
        let forge = lab.https("github.com", with_login(backend));
        let forge_api = lab.https("api.github.com", with_login(|_| Response::ok(r#"{"login": "robot-7"}"#)));
        Self { lab, key, api: api(lab), _servers: (registries::npm(lab), [forge, forge_api]) }
    }

    pub fn project(&self) -> PathBuf {
        self.lab.user_home().join("project")
    }

    /// A command of the user's, in the project. The lab has cleared every other variable.
    pub fn command(&self, program: &str) -> Command {
        let (home, bin) = (self.lab.user_home(), self.lab.path("bin"));
        let path = [
            home.join(".local/bin"),
            home.join(".npm-global/bin"),
            bin,
            "/usr/local/bin".into(),
            "/usr/bin".into(),
        ];
        let mut command = self.lab.as_user(program);
        command.env("PATH", std::env::join_paths(path).unwrap()).current_dir(self.project());
        command.env(self.key, SECRET).env("FORGE_TOKEN", SECRET);
        command
    }

    /// `outgate exec --agent AGENT FLAGS -- WORDS`.
    pub fn exec(&self, agent: &str, flags: &[&str], words: &[&str]) -> Command {
        let mut command = self.command("outgate");
        command.args(["exec", "--agent", agent]).args(flags).arg("--").args(words);
        command
    }

    /// Whether the API's last request for an answer holds `text`.
    pub fn last_prompt_has(&self, text: &str) -> bool {
        let last = self.api.requests().into_iter().rfind(|request| request.method == "POST").unwrap();
        String::from_utf8_lossy(&last.body).contains(text)
    }

    /// `output` is what the agent showed of its shell tool's.
    #[track_caller]
    pub fn assert_worked(&self, output: &str) {
        for text in [GREETING, "robot-7", DONE] {
            assert!(output.contains(text), "no {text:?} in {output}");
        }
        self.lab.sh("git -C registries/git/acme/app.git log -1 topic").success().says("Add a greeting");
        assert_eq!(fs::read_to_string(self.project().join("found")).unwrap(), "decoy-1\n");
        assert!(
            !self.decisions(json!({"host": "github.com", "method": "POST", "brokered": true})).is_empty()
        );
        assert!(!log::text(&self.log_dir()).contains(SECRET));
    }

    /// Asserts that every run so far had no refusal and no failure, and just these background calls.
    #[track_caller]
    pub fn assert_clean(&self, background: &[&str]) {
        let mut others = self.decisions(json!({}));
        others.retain(|record| record["verdict"] != "allow");
        let describe = |record: &Value| {
            ["method", "host", "reason"].map(|key| record[key].as_str().unwrap_or("-")).join(" ")
        };
        let mut found: Vec<_> = others.iter().map(describe).collect();
        found.sort();
        found.dedup();
        assert_eq!(found, Vec::from_iter(background.iter().map(|call| format!("{call} BACKGROUND_CALL"))));
    }

    fn decisions(&self, mut pattern: Value) -> Vec<Value> {
        pattern["event"] = "decision".into();
        log::records(&self.log_dir(), &pattern)
    }

    fn log_dir(&self) -> PathBuf {
        self.lab.user_home().join(".local/state/outgate")
    }
}

/// Claude Code as its own installer lays it out, and Codex as `npm install --global` does.
fn install_agents(lab: &Lab) {
    let modules = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-agents/node_modules");
    assert!(modules.is_dir(), "this test needs the agents in {modules:?}, which .ci/run installs");
    let home = lab.user_home();
    lab.sh(&format!(
        r#"
        cd {home:?}
        claude=$PWD/.local/share/claude/versions/2
        mkdir -p .local/bin "${{claude%/*}}" .npm-global/bin .npm-global/lib/node_modules/@openai
        touch "$claude"
        chown -R {user}: .
        mount --bind -o ro {modules:?}/@anthropic-ai/claude-code-linux-*/claude "$claude"
        mount --bind -o ro {modules:?}/@openai .npm-global/lib/node_modules/@openai
        ln -s "$claude" .local/bin/claude
        ln -s ../lib/node_modules/@openai/codex/bin/codex.js .npm-global/bin/codex
        "#,
        user = lab::USER,
    ))
    .success();
}

fn with_login(serve: impl Fn(&Request) -> Response) -> impl Fn(&Request) -> Response {
    let login = basic(&format!("x-access-token:{SECRET}"));
    move |request| {
        if request.header("authorization") == Some(&login) { serve(request) } else { Response::new(401, "") }
    }
}
