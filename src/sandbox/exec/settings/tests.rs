//! Each test makes a home and a project, and looks at what a sandbox would get.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::carrier::UNREADABLE;
use super::{Settings, User, gather};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

/// `@` in a text or a variable stands for the folder that holds `home` and `project`, if a slash follows it.
struct Desk {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

struct Got {
    settings: Settings,
    warnings: String,
}

impl Desk {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let desk = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        for (name, text) in [("home/.keep", ""), ("project/.keep", "")].iter().chain(files) {
            fs::create_dir_all(desk.root.join(name).parent().unwrap()).unwrap();
            fs::write(desk.root.join(name), desk.fill(text)).unwrap();
        }
        desk
    }

    fn fill(&self, text: &str) -> String {
        text.replace("@/", &format!("{}/", self.root.display()))
    }

    /// Nothing that the sandbox gets may hold the word CANARY.
    fn gather(&self, variables: &[(&str, &str)]) -> Got {
        self.gather_in("project", "project", variables)
    }

    /// The command works in `folder`, and of the desk it sees only `seen`.
    fn gather_in(&self, folder: &str, seen: &str, variables: &[(&str, &str)]) -> Got {
        let variables = variables.iter().chain(&[("GIT_CONFIG_NOSYSTEM", "1")]);
        let variables = variables.map(|(name, value)| (String::from(*name), self.fill(value))).collect();
        let user = User::new(Some(self.root.join("home")), &self.root.join(folder), variables);
        let is_in_sight =
            |path: &Path| path.starts_with(self.root.join(seen)) || !path.starts_with(&self.root);
        let carrier = gather(&user, &is_in_sight);
        let mut settings = carrier.settings;
        // The machine's own files are read too.
        settings.needed.retain(|path| path.starts_with(&self.root));
        let warnings = carrier.warnings.join("\n");
        let all =
            format!("{:?} {:?} {:?} {warnings}", settings.files, settings.variables, settings.stand_ins);
        assert!(!all.contains("CANARY"), "{all}");
        Got { settings, warnings }
    }
}

impl Got {
    #[track_caller]
    fn has(&self, file: &str, parts: &[&str]) {
        let text = &self.settings.files[Path::new(file)];
        for part in parts {
            assert!(text.contains(part), "{file} lacks {part}:\n{text}");
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.settings.variables.get(name).map(|value| value.to_str().unwrap())
    }
}

#[test]
fn every_tool_keeps_its_mirror_and_its_safety_and_loses_its_login() {
    let files: [(&str, &str, &[&str]); 15] = [
        (
            ".npmrc",
            "registry = https://me:CANARY@m.test/\n//m.test/:_authToken=CANARY\n_auth=CANARY\nignore-scripts\n\
             key=\"CANARY\"\n@a:registry=https://a.test/?token=CANARY\nmin-release-age=7 ; days\n; CANARY",
            &[
                "registry=https://m.test/\n",
                "ignore-scripts=true",
                "@a:registry=https://a.test/\n",
                "age=7\n",
            ],
        ),
        (".config/pnpm/rc", "minimum-release-age=1440\n//m.test/:_password=CANARY", &["age=1440"]),
        (
            ".config/pnpm/config.yaml",
            "allowBuilds:\n  auth-lib: false\nminimumReleaseAge: 60\n_auth: CANARY",
            &["allowBuilds: {\"auth-lib\":false}", "minimumReleaseAge: 60"],
        ),
        (
            ".yarnrc",
            "registry \"https://CANARY@m.test\"\n--install.ignore-scripts true\n\"//m.test/:_authToken\" CANARY",
            &["\"registry\" \"https://m.test\"", "\"--install.ignore-scripts\" true"],
        ),
        (
            ".yarnrc.yml",
            "enableScripts: false\nnpmScopes:\n  a:\n    npmRegistryServer: https://m.test\n    npmAuthToken: CANARY\n\
             npmRegistries:\n  //m.test:\n    npmAuthIdent: me:CANARY",
            &["enableScripts: false", "{\"a\":{\"npmRegistryServer\":\"https://m.test\"}}"],
        ),
        (
            ".bunfig.toml",
            "[install]\nminimumReleaseAge = 259200\n[install.scopes]\na = { url = 'https://m.test', token = 'CANARY' }",
            &["259200", "https://m.test"],
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nextra_index_url:\n  https://me:CANARY@a.test\n  # note\n  https://b.test\nproxy = CANARY\n\
             [install]\nonly-binary = :all:\nrequire-hashes = true",
            &[
                "url = https://a.test\n    https://b.test\n",
                "[install]\nonly-binary = :all:\nrequire-hashes = true",
            ],
        ),
        (
            ".config/uv/uv.toml",
            "exclude-newer = '7 days'\n[[index]]\nname = 'm'\nurl = 'https://me:CANARY@m.test'\ndefault = true\n\
             [pip]\nonly-binary = [':all:']",
            &["7 days", "url = \"https://m.test\"", "default = true", ":all:"],
        ),
        (
            ".config/pypoetry/config.toml",
            "[installer]\nonly-binary = [':all:']\n[http-basic.m]\npassword = 'CANARY'",
            &[":all:"],
        ),
        (
            ".condarc",
            "channels:\n- https://m.test/t/CANARY-0000-0000-0000/main\nchannel_priority: strict",
            &["https://m.test/t/login-removed/main", "strict"],
        ),
        (
            ".cargo/config.toml",
            "[source.a]\nreplace-with = 'm'\n[registries.m]\nindex = 'sparse+https://m.test/'\ntoken = 'CANARY'\n\
             [env]\nAPI_KEY = { value = 'CANARY', force = true }\n[net]\noffline = true",
            &["replace-with = \"m\"", "sparse+https://m.test/", "offline = true"],
        ),
        (
            ".config/go/env",
            "GOPROXY=https://me:CANARY@m.test,direct\nGOFLAGS=-mod=readonly -ldflags=-X=main.token=CANARY\n\
             GONOPROXY=a.test\nGOAUTH=echo CANARY",
            &["GOPROXY=https://m.test,direct\n", "GOFLAGS=-mod=readonly\n", "GONOPROXY=a.test"],
        ),
        (
            ".m2/settings.xml",
            "<settings xmlns='urn:a'><servers><server><id>CANARY</id></server></servers><!-- CANARY --><mirrors><mirror>\
             <url><![CDATA[https://me:CANARY@m.test/]]></url></mirror></mirrors><profiles><profile><properties>\
             <gpg.phrase>CANARY</gpg.phrase></properties><repositories><repository><releases><checksumPolicy>fail\
             </checksumPolicy></releases></repository></repositories></profile></profiles></settings>",
            &["<url>https://m.test/</url>", "<checksumPolicy>fail<"],
        ),
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Xmx2g \\\n -Dnexus.password=CANARY\nnexusUser CANARY\nrepoUrl=https\\://me\\:CANARY@m.test",
            &["org.gradle.jvmargs=-Xmx2g\n", "repoUrl=https://m.test\n"],
        ),
        (
            ".bundle/config",
            "---\nBUNDLE_MIRROR__ALL: \"https://me:CANARY@m.test\"\nBUNDLE_MIRROR__TEST: \"me:CANARY\"\nBUNDLE_FROZEN: \"true\"",
            &["BUNDLE_MIRROR__ALL: \"https://m.test\"\n", "BUNDLE_FROZEN: true"],
        ),
    ];
    let savings: [fn(&str) -> String; 3] =
        [|text| text.into(), |text| text.replace('\n', "\r\n"), |text| format!("\u{feff}{text}\n\n")];
    for (name, text, kept) in files {
        for save in savings {
            let desk = Desk::with(&[(&format!("home/{name}"), &save(text))]);
            let got = desk.gather(&[]);
            got.has(name, kept);
            assert!(got.settings.stand_ins.contains_key(&desk.root.join("home").join(name)), "{name}");
            assert_eq!(got.warnings.contains(name), name == ".condarc", "{}", got.warnings);
        }
    }
}

#[test]
fn an_unknown_setting_is_kept_if_it_cannot_be_a_secret_and_is_named_if_not() {
    let npmrc = "new-guard=true\nnew-age=3 days\nnew-date=2026-01-01\nsass_binary_site=https://m.test/\n\
                 licence=CANARY\nhook=https://m.test/CANARY\nCANARY0123456789abcdef\ncache=/CANARY\nhttps-proxy=CANARY";
    let got = Desk::with(&[("home/.npmrc", npmrc)]).gather(&[]);
    got.has(
        ".npmrc",
        &["new-guard=true\nnew-age=3 days\nnew-date=2026-01-01\nsass_binary_site=https://m.test/\n"],
    );
    assert!(got.warnings.contains("`licence`, `hook` in"), "{}", got.warnings);
}

#[test]
fn variables_are_carried_in_either_case_and_fill_in_no_secret() {
    let npmrc =
        "registry=${MIRROR}/npm\n@a:registry=https://a.test/${A_TOKEN}/\n@b:registry=https://b.test/${B}/";
    let got = Desk::with(&[("home/.npmrc", npmrc)]).gather(&[
        ("MIRROR", "https://me:CANARY@m.test"),
        ("A_TOKEN", "CANARY"),
        ("B", "CANARY0123456789"),
        ("NPM_CONFIG_IGNORE_SCRIPTS", "true"),
        ("npm_config_before", "2026-01-01"),
        ("npm_config_//m.test/:_authToken", "CANARY"),
        ("DEPLOY_TOKEN", "CANARY-in-a-path"),
        ("PIP_INDEX_URL", "https://me:CANARY@m.test/CANARY-in-a-path/"),
        ("PIP_PROXY", "CANARY"),
        ("UV_INDEX_M_PASSWORD", "CANARY"),
        ("UV_PUBLISH_TOKEN", "CANARY"),
        ("YARN_NPM_AUTH_TOKEN", "CANARY"),
        ("POETRY_HTTP_BASIC_M_PASSWORD", "CANARY"),
        ("CARGO_REGISTRIES_M_TOKEN", "CANARY"),
        ("CARGO_REGISTRIES_M_INDEX", "sparse+https://m.test/"),
        ("GOOGLE_THING", "CANARY"),
        ("GOPROXY", "me:CANARY@m.test,direct"),
        ("MAVEN_ARGS", "-C --password CANARY -Dhttp.proxyHost=CANARY -B"),
    ]);
    got.has(".npmrc", &["registry=https://m.test/npm\n"]);
    assert_eq!(got.variable("NPM_CONFIG_IGNORE_SCRIPTS"), Some("true"));
    assert_eq!(got.variable("npm_config_before"), Some("2026-01-01"));
    assert_eq!(got.variable("PIP_INDEX_URL"), Some("https://m.test/login-removed/"));
    assert_eq!(got.variable("CARGO_REGISTRIES_M_INDEX"), Some("sparse+https://m.test/"));
    assert_eq!(got.variable("GOPROXY"), Some("m.test,direct"));
    assert_eq!(got.variable("MAVEN_ARGS"), Some("-C -B"));
    for name in ["A_TOKEN", "B", "DEPLOY_TOKEN"] {
        assert!(got.warnings.contains(&format!("the value of {name} looks")), "{}", got.warnings);
    }
    assert_eq!(got.warnings.lines().count(), 3, "{}", got.warnings);
}

#[test]
fn a_moved_file_wins_and_the_one_that_it_replaces_is_hidden_too() {
    let desk = Desk::with(&[
        ("home/.npmrc", "tag=unused\n_auth=CANARY"),
        ("moved/npmrc", "prefix=${TOOLS}\nfund=false\n_auth=CANARY"),
        ("tools/etc/npmrc", "fund=true\nignore-scripts=true\n_auth=CANARY"),
        ("moved/cargo/config.toml", "include = ['more.toml']\n[net]\nretry = 1"),
        ("moved/cargo/more.toml", "[net]\nretry = 2\noffline = true"),
        (".cargo/config.toml", "[build]\njobs = 3"),
    ]);
    let got = desk.gather(&[
        ("NPM_CONFIG_USERCONFIG", "@/moved/npmrc"),
        ("TOOLS", "@/tools"),
        ("CARGO_HOME", "@/moved/cargo"),
    ]);
    assert_eq!(got.settings.files[Path::new(".npmrc")], "ignore-scripts=true\nfund=false\n");
    for name in ["home/.npmrc", "moved/npmrc", "tools/etc/npmrc"] {
        assert!(got.settings.stand_ins.contains_key(&desk.root.join(name)), "{name}");
    }
    got.has(".cargo/config.toml", &["retry = 1", "offline = true", "jobs = 3"]);
}

#[test]
fn what_a_setting_needs_is_shown_without_any_key() {
    let desk = Desk::with(&[
        (
            "corp/both.pem",
            &format!("{CERTIFICATE}-----BEGIN PRIVATE KEY-----\nCANARYAA\n-----END PRIVATE KEY-----\n"),
        ),
        ("corp/client.pem", "CANARY"),
        ("corp/pins.txt", "-c more.txt\n"),
        ("corp/more.txt", "-c pins.txt\na @ https://me:CANARY@m.test/a.whl\n"),
        ("corp/wheels/a.whl", ""),
        (
            "home/.pip/pip.conf",
            "[global]\ncert = @/corp/both.pem\nclient-cert = @/corp/client.pem\nconstraint = @/corp/pins.txt\n\
             find-links = file://@/link ~ / https://m.test",
        ),
        ("home/.npmrc", "cafile=@/corp/client.pem"),
    ]);
    symlink("corp/wheels", desk.root.join("link")).unwrap();
    let got = desk.gather(&[]);
    let in_corp = |name: &str| desk.root.join("corp").join(name);
    assert_eq!(got.settings.needed, ["both.pem", "more.txt", "pins.txt", "wheels/a.whl"].map(in_corp));
    got.has(".config/pip/pip.conf", &[&desk.fill("file://@/corp/wheels ")]);
    assert!(got.settings.stand_ins[&in_corp("both.pem")].contains("BEGIN CERTIFICATE"));
    assert!(got.settings.stand_ins[&in_corp("more.txt")].contains("https://m.test/a.whl"));
    assert_eq!(got.settings.stand_ins[&in_corp("client.pem")], "");
}

#[test]
fn the_project_leads_to_no_file_and_no_variable_of_the_users() {
    let desk = Desk::with(&[
        ("other/notes", "tag=CANARY"),
        ("other/git", "[user]\nname = CANARY"),
        ("other/roots.pem", CERTIFICATE),
        ("project/pip.conf", "[global]\nfind-links = @/other\ncert = @/other/roots.pem\nno-index = true"),
        ("project/git", "[include]\npath = @/other/git\n[core]\nexcludesFile = @/other/notes"),
        ("project/rc", "tag=${PRIVATE}"),
        ("home/.config/pnpm/.keep", ""),
    ]);
    for (link, target) in [
        ("project/npmrc", "other/notes"),
        ("home/.npmrc", "project/npmrc"),
        ("home/.gitconfig", "project/git"),
        ("home/.config/pnpm/rc", "project/rc"),
        ("project/wheels", "other"),
    ] {
        symlink(desk.root.join(target), desk.root.join(link)).unwrap();
    }
    let got = desk.gather(&[
        ("PRIVATE", "a-CANARY"),
        ("PIP_CONFIG_FILE", "pip.conf"),
        ("UV_FIND_LINKS", "@/project/wheels"),
        ("npm_execpath", "/usr/bin/npm"),
        ("npm_config_userconfig", "@/other/notes"),
        ("npm_config_globalconfig", "@/other/notes"),
        ("npm_config_cafile", "@/other/roots.pem"),
        ("npm_config_tag", "a-CANARY"),
        ("npm_config_@a:registry", "https://m.test/a-CANARY"),
        ("npm_config_registry", "https://m.test/"),
        ("npm_config_ignore_scripts", "true"),
    ]);
    assert_eq!(got.settings.needed, [] as [PathBuf; 0]);
    got.has(".config/pip/pip.conf", &["no-index = true"]);
    assert_eq!(got.variable("npm_config_registry"), Some("https://m.test/"));
    assert_eq!(got.variable("npm_config_ignore_scripts"), Some("true"));
    assert!(got.warnings.contains(".npmrc\" are not carried"), "{}", got.warnings);
}

#[test]
fn a_file_that_cannot_be_read_stops_its_tool() {
    let desk = Desk::with(&[
        ("home/.cargo/config.toml", "token = 'CANARY"),
        ("home/.gitconfig", "[include]\npath = .gitconfig\npath = .gitconfig"),
    ]);
    let got = desk.gather(&[]);
    for name in [".cargo/config.toml", ".config/git/config"] {
        assert_eq!(got.settings.files[Path::new(name)], UNREADABLE);
    }
    assert_eq!(got.warnings.matches("is not valid").count(), 2, "{}", got.warnings);
}

#[test]
fn another_programs_token_in_gits_settings_stays_behind() {
    let config = "[packagecloud]\nid = CANARY\n[gcloud]\nid = CANARY\n[diff \"x\"]\ntoken = CANARY\n[pack]\nwindow = 1g";
    Desk::with(&[("home/.gitconfig", config)]).gather(&[]).has(".config/git/config", &["window = \"1g\""]);
}

#[test]
fn a_file_in_the_project_is_covered_only_for_a_sure_login() {
    let is_covered = |config: &str| {
        let desk = Desk::with(&[("project/gitconfig", config)]);
        let got = desk.gather(&[("GIT_CONFIG_GLOBAL", "@/project/gitconfig")]);
        got.settings.stand_ins.contains_key(&desk.root.join("project/gitconfig"))
    };
    assert!(!is_covered("[credential]\nhelper = !gh auth git-credential\n[delta]\ntheme = dark"));
    assert!(is_covered("[credential]\nhelper = !echo password=CANARY"));
    assert!(is_covered("[http]\nproxy = http://me:CANARY@m.test"));
}

#[test]
fn lines_that_git_runs_together_stay_behind() {
    let config = "[pull]\nrebase\n[user]\rname = A\r[http]\rextraHeader = CANARY\r";
    Desk::with(&[("home/.gitconfig", config)]).gather(&[]).has(".config/git/config", &["rebase"]);
}

#[test]
fn a_script_of_gradles_goes_whole_or_not_at_all() {
    let mirror = "allprojects { repositories { maven { url 'https://m.test/' } } }";
    let login = "credentials { password 'CANARY' }";
    let got = Desk::with(&[("home/.gradle/init.d/m.gradle", mirror), ("home/.gradle/init.gradle", login)])
        .gather(&[]);
    got.has(".gradle/init.d/m.gradle", &[mirror]);
    assert!(got.warnings.contains("init.gradle\" is not carried"), "{}", got.warnings);
}

#[test]
fn a_subfolder_gets_what_its_tools_obey_above_it() {
    let desk = Desk::with(&[
        ("project/.git/HEAD", ""),
        ("project/package.json", r#"{"workspaces": ["{apps,libs}/*", "!apps/apart"]}"#),
        ("project/apps/a/package.json", "{}"),
        ("project/apps/apart/package.json", "{}"),
        ("project/.npmrc", "ignore-scripts=true\n_auth=CANARY\ntag=${PRIVATE}\ncafile=@/other/roots.pem"),
        ("project/.yarnrc", "ignore-scripts true"),
        ("project/apps/.yarnrc.yml", "enableScripts: false\nnpmAuthToken: CANARY"),
        ("project/bunfig.toml", "[install]\nminimumReleaseAge = 60"),
        (
            "project/.cargo/config.toml",
            "[source.v]\ndirectory = 'vendor'\n[build]\nrustflags = ['-Dwarnings']",
        ),
        ("project/vendor/.keep", ""),
        (
            "project/pyproject.toml",
            "[tool.uv]\nno-build = true\nfind-links = ['@/other']\nworkspace = {members = ['apps/a']}\n\
             index = [{url = 'https://first.test'}]",
        ),
        ("project/apps/a/pyproject.toml", "[tool.uv]\npackage = true"),
        ("home/.config/uv/uv.toml", "index = [{url = 'https://second.test'}]"),
        ("home/.npmrc", "ignore-scripts=false\nfund=false"),
        ("other/roots.pem", CERTIFICATE),
        ("other/a.whl", ""),
    ]);
    let got = desk.gather_in("project/apps/a", "project/apps/a", &[("PRIVATE", "a-CANARY")]);
    got.has(".npmrc", &["fund=false\nignore-scripts=true\n"]);
    got.has(".yarnrc", &["\"ignore-scripts\" true"]);
    got.has(".yarnrc.yml", &["enableScripts: false"]);
    got.has(".bunfig.toml", &["minimumReleaseAge = 60"]);
    got.has(".cargo/config.toml", &[&desk.fill("@/project/vendor"), "-Dwarnings"]);
    got.has(".config/uv/uv.toml", &["no-build = true", "first.test\"\n\n[[index]]\nurl = \"https://second"]);
    assert_eq!(got.settings.needed, [] as [PathBuf; 0]);
    assert!(got.warnings.ends_with(&desk.fill("--read \"@/project/vendor\"")), "{}", got.warnings);
    assert_eq!(got.warnings.lines().count(), 1, "{}", got.warnings);

    desk.gather_in("project/apps/apart", "project/apps/apart", &[]).has(".npmrc", &["ignore-scripts=false"]);
    // Cargo would join the lists of the copy and the file.
    let got = desk.gather_in("project/apps/a", "project", &[]);
    assert!(!got.settings.files.contains_key(Path::new(".cargo/config.toml")));
    assert_eq!(got.warnings, "");
}

#[test]
fn a_workspace_needs_no_repository_and_no_link_above_is_followed() {
    let desk = Desk::with(&[
        ("project/pnpm-workspace.yaml", "packages: [sub]\nminimumReleaseAge: 60\nonlyBuiltDependencies: [a]"),
        ("project/uv.toml", "no-build = true"),
        ("project/notes", "tag=CANARY"),
        ("project/sub/package.json", "{}"),
    ]);
    symlink("notes", desk.root.join("project/.npmrc")).unwrap();
    let got = desk.gather_in("project/sub", "project/sub", &[]);
    got.has(".config/pnpm/rc", &["minimum-release-age=60\n", "only-built-dependencies[]=a\n"]);
    got.has(".config/pnpm/config.yaml", &["minimumReleaseAge: 60"]);
    got.has(".config/uv/uv.toml", &["no-build = true"]);
    assert!(got.warnings.contains(".npmrc\" is reached through a link"), "{}", got.warnings);
}

#[test]
fn no_folder_is_shown_because_a_setting_names_it() {
    let desk = Desk::with(&[
        ("home/.cargo/config.toml", "[patch.crates-io]\nlib = {path = 'lib'}"),
        ("home/.pip/pip.conf", "[global]\nfind-links = ~/Downloads"),
        ("home/lib/a.whl", ""),
        ("home/Downloads/a-1.0.tar.gz", ""),
        ("home/Downloads/backup-2026.tar.gz", ""),
        ("home/Downloads/passwords.csv", ""),
    ]);
    symlink("passwords.csv", desk.root.join("home/Downloads/b.whl")).unwrap();
    let got = desk.gather(&[]);
    assert_eq!(got.settings.needed, [desk.root.join("home/Downloads/a-1.0.tar.gz")]);
    for flag in ["--read \"@/home/lib\"", "--read \"@/home/Downloads\""] {
        assert!(got.warnings.contains(&desk.fill(flag)), "{}", got.warnings);
    }
    assert_eq!(desk.gather_in("project", "", &[]).warnings, "");
}

#[test]
fn a_command_line_passes_only_in_a_known_shape() {
    let is_kept = |key: &str, line: &str| {
        let variables = [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", key), ("GIT_CONFIG_VALUE_0", line)];
        let got = Desk::with(&[]).gather(&variables);
        let config = got.settings.files.get(Path::new(".config/git/config"));
        config.is_some_and(|config| config.contains(&line.replace('"', "\\\"")))
    };
    for line in [
        "!curl -u me:CANARY https://a.test",
        "!mysql -pCANARY",
        "!git fetch && sshpass -p CANARY ssh x",
        "!git log \"$(mysql -pCANARY)\"",
        "!git log `mysql -pCANARY`",
        "!P=CANARY git push",
        "!git push # CANARY",
        "!f() { git push; }; f CANARY",
        "-c core.sshCommand='sshpass -p CANARY ssh' push",
        "rebase -x 'mysql -pCANARY'",
        "submodule foreach mysql -pCANARY",
        "config a.b CANARY",
    ] {
        assert!(!is_kept("alias.a", line), "{line}");
    }
    for line in [
        "log --graph --format='%h (%an) | %s' @{u}..",
        "switch -c",
        "-c color.ui=always status",
        "!git fetch && git push -u origin $(git branch --show-current)",
        "!f() { git commit -m \"$1\"; }; f",
    ] {
        assert!(is_kept("alias.a", line), "{line}");
    }
    for line in ["git-lfs clean -- %f", "less -FRX", "/opt/edit --wait \"$LOCAL\""] {
        assert!(is_kept("filter.a.clean", line), "{line}");
    }
    assert!(!is_kept("filter.a.clean", "openssl enc -k CANARY"));

    let cargo = "[alias]\nb = ['build', '-r']\np = ['publish', '--token', 'CANARY']\nr = 'run -- -pCANARY'\n\
                 [target.a]\nrunner = ['sshpass', '-p', 'CANARY']";
    let got = Desk::with(&[("home/.cargo/config.toml", cargo)]).gather(&[(
        "MAVEN_OPTS",
        "-Xmx1g -Ddb.pw=1234 -Da=CANARY -Db=\"x CANARY\" --define c=CANARY --define=d=CANARY -javaagent:a.jar=CANARY \
         -De=true -Dfile.encoding=UTF-8 --add-opens a/b=ALL-UNNAMED",
    )]);
    assert_eq!(got.settings.files[Path::new(".cargo/config.toml")], "[alias]\nb = [\"build\", \"-r\"]\n");
    assert_eq!(
        got.variable("MAVEN_OPTS"),
        Some("-Xmx1g -De=true -Dfile.encoding=UTF-8 --add-opens a/b=ALL-UNNAMED")
    );
    assert!(got.warnings.contains("`a`, `b`, `c`"), "{}", got.warnings);
}

#[test]
fn a_variable_changes_no_host_and_no_mailbox() {
    let desk = Desk::with(&[
        (
            "home/.gitconfig",
            "[user]\nemail = me@acme-corp.test\n[url \"git@acme-corp.test:\"]\ninsteadOf = a:",
        ),
        ("home/.npmrc", "registry=https://npm.acme-corp.test/\n_authToken=${A_SECRET}"),
    ]);
    for variable in [("A_SECRET", "acme-corp.test"), ("SMTP_LOGIN", "me@acme-corp.test")] {
        let got = desk.gather(&[variable]);
        got.has(".config/git/config", &["me@acme-corp.test", "git@acme-corp.test:"]);
        got.has(".npmrc", &["https://npm.acme-corp.test/"]);
        assert_eq!(got.warnings, "");
    }
    let got = desk.gather(&[("COOKIE_DOMAIN", "acme-corp.test"), ("GOPRIVATE", "acme-corp.test/*")]);
    assert_eq!(got.variable("GOPRIVATE"), Some("acme-corp.test/*"));
}
