//! The programs of docs/guides/exec.md, each at real work: as an ordinary user, with a list of hosts and no
//! other flag.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::job::*;
use crate::openings::{FORGE, SSH, ssh_forge};
use crate::support::lab::registries::{self, GREETING};
use crate::support::lab::{self, Lab, SYSTEM_ROOTS};
use crate::support::*;

const WEB: &str = "www.example.test";
/// Where the lab shows what .ci/install takes from PyPI and npm.
const TOOLS: &str = "/run/tools";
const GUIDE: &str = include_str!("../../docs/guides/exec.md");

/// How a program reaches its hosts, in the guide's words.
const CAPTURE: &str = "capture";
const VARIABLES: &str = "the proxy variables";

#[test]
#[ignore = "lab"]
fn aiohttp() {
    lab::run(&[], |lab| {
        let _site = website(lab);
        let program = "import aiohttp, asyncio\nasync def main():\n  async with aiohttp.ClientSession() as s:\n    \
                       print(await (await s.get(\"https://www.example.test/\")).text())\nasyncio.run(main())";
        works(
            &job(lab),
            "aiohttp",
            CAPTURE,
            &[WEB],
            &format!("{TOOLS}/lab-programs/bin/python -c '{program}'"),
        );
    });
}

#[test]
#[ignore = "lab"]
fn urllib3() {
    lab::run(&[], |lab| {
        let _site = website(lab);
        let program = r#"import urllib3; print(urllib3.request("GET", "https://www.example.test/").data)"#;
        works(
            &job(lab),
            "urllib3",
            CAPTURE,
            &[WEB],
            &format!("{TOOLS}/lab-programs/bin/python -c '{program}'"),
        );
    });
}

#[test]
#[ignore = "lab"]
fn node_fetch_and_ws() {
    lab::run(&["node"], |lab| {
        let (_site, job) = (website(lab), job(lab));
        // Later versions read the variables if this is set.
        let fetch = r#"unset NODE_USE_ENV_PROXY; node -e 'fetch("https://www.example.test/").then(r => r.text()).then(console.log)'"#;
        works(&job, "Node's `fetch`", CAPTURE, &[WEB], fetch);

        let (address, (certificate, key)) = (lab.name("ws.example.test"), lab.ca.issue(&["ws.example.test"]));
        let server = format!(
            "const server = require('https').createServer({}).listen(443, '{address}');
             new (require('{TOOLS}/lab-node/node_modules/ws').Server)({{server}}).on('connection', s => s.on('message', m => s.send(m)))",
            json!({"cert": certificate, "key": key})
        );
        serve(lab, Command::new("node").args(["-e", &server]), (address, 443));
        let client = format!(
            r#"unset NODE_USE_ENV_PROXY; node -e 'const s = new (require("{TOOLS}/lab-node/node_modules/ws"))("wss://ws.example.test/");
               s.on("open", () => s.send("{GREETING}")).on("message", m => {{ console.log(`${{m}}`); s.close() }})'"#
        );
        works(&job, "`ws` for Node", CAPTURE, &["ws.example.test"], &client);
    });
}

#[test]
#[ignore = "lab"]
fn pnpm() {
    lab::run(registries::NPM, |lab| {
        let registry = registries::npm(lab);
        let script = format!(
            "echo '{{}}' > package.json; printf 'registry=https://npm.example.test/\\nupdate-notifier=false\\n' > .npmrc
             {TOOLS}/lab-node/node_modules/.bin/pnpm add lab-hello; node -e 'require(\"lab-hello\")'"
        );
        works(&job(lab), "pnpm", VARIABLES, &registry.hosts, &script);
    });
}

#[test]
#[ignore = "lab"]
fn uv() {
    lab::run(registries::PIP, |lab| {
        let index = registries::pip(lab);
        let script = format!(
            "{TOOLS}/lab-programs/bin/uv run --python /usr/bin/python3 --default-index https://pip.example.test/simple/ \
                 --with lab-hello python -c 'import lab_hello'"
        );
        works(&job(lab), "uv", VARIABLES, &index.hosts, &script);
    });
}

#[test]
#[ignore = "lab"]
fn go() {
    lab::run(&["/usr/bin/go", "/usr/bin/python3"], |lab| {
        const MODULE: &str = "module example.test/hello\n";
        lab.write("go/example.test/hello@v1.0.0/go.mod", MODULE);
        let source = format!("package main\nfunc main() {{ println({GREETING:?}) }}\n");
        lab.write("go/example.test/hello@v1.0.0/main.go", source);
        // A module's archive may hold no entries for folders.
        let pack = "import sys, zipfile; z = zipfile.ZipFile('../hello.zip', 'w'); [z.write(f) for f in sys.argv[1:]]; z.close()";
        lab.sh(&format!("cd go; /usr/bin/python3 -c \"{pack}\" example.test/*/*")).success();
        let archive = std::fs::read(lab.path("hello.zip")).unwrap();
        let _proxy = lab.https("go.example.test", move |request| {
            match request.path().strip_prefix("/example.test/hello/@v/") {
                Some("list") => Response::ok("v1.0.0\n"),
                Some("v1.0.0.info") => Response::ok(r#"{"Version": "v1.0.0"}"#),
                Some("v1.0.0.mod") => Response::ok(MODULE),
                Some("v1.0.0.zip") => Response::ok(archive.clone()),
                _ => Response::new(404, ""),
            }
        });
        let script = "GOPROXY=https://go.example.test GOSUMDB=off /usr/bin/go install example.test/hello@v1.0.0; ~/go/bin/hello";
        works(&job(lab), "go", VARIABLES, &["go.example.test"], script);
    });
}

#[test]
#[ignore = "lab"]
fn maven() {
    lab::run(&["mvn", "keytool"], |lab| {
        let (_repository, job) = (maven_repository(lab), job(lab));
        job.write(
            "pom.xml",
            "<project><modelVersion>4.0.0</modelVersion><artifactId>job</artifactId>
               <parent><groupId>test.example</groupId><artifactId>hello</artifactId><version>1</version></parent>
               <name>${greeting}</name>
               <repositories><repository><id>central</id><url>https://maven.example.test/</url></repository></repositories>
             </project>",
        );
        works(&job, "Maven", CAPTURE, &["maven.example.test"], "mvn --batch-mode validate");
    });
}

#[test]
#[ignore = "lab"]
fn gradle() {
    lab::run(&["gradle", "keytool"], |lab| {
        let (_repository, job) = (maven_repository(lab), job(lab));
        job.write(
            "build.gradle",
            "repositories { maven { url 'https://maven.example.test/' } }
             configurations { greeting }
             dependencies { greeting 'test.example:hello:1@txt' }
             task greet { doLast { println configurations.greeting.singleFile.text } }",
        );
        works(&job, "Gradle", CAPTURE, &["maven.example.test"], "gradle greet");
    });
}

#[test]
#[ignore = "lab"]
fn psql() {
    lab::run(&["psql", "pg_config"], |lab| {
        let (address, programs) =
            (lab.name("db.example.test"), lab.sh("pg_config --bindir").success().stdout);
        let program = |name| lab.as_user(Path::new(programs.trim()).join(name));
        program("initdb").args(["--no-sync", "--auth=trust", "db"]).run().success();
        write(lab.user_home().join("db/pg_hba.conf"), "host all all all trust\n");
        let mut postgres = program("postgres");
        serve(lab, postgres.args(["-D", "db", "-k", "", "-h", &address.to_string()]), (address, 5432));
        wait_until("PostgreSQL", || {
            program("pg_isready").args(["-h", &address.to_string()]).run().status.success()
        });
        let script = format!(
            "psql -h db.example.test postgres -c 'create table t (a text)' -c \"insert into t values ('{GREETING}')\" -c 'table t'"
        );
        works(&job(lab), "psql", CAPTURE, &["{host: db.example.test, ports: [5432], raw: true}"], &script);
    });
}

#[test]
#[ignore = "lab"]
fn git_over_ssh() {
    lab::run(SSH, |lab| {
        let job = job(lab);
        let repository = ssh_forge(lab, &job);
        job.outside("cp ../key ../known_hosts .").success();
        let script = format!(
            "export GIT_SSH_COMMAND=\"ssh -i $PWD/key -o UserKnownHostsFile=$PWD/known_hosts\"
             git clone {repository}; cd app; cat README; git push origin main:copy"
        );
        works(
            &job,
            "git over SSH",
            CAPTURE,
            &[&format!("{{host: {FORGE}, ports: [22], raw: true}}")],
            &script,
        );
        assert!(lab.path("registries/git/acme/app.git/refs/heads/copy").exists());
    });
}

#[test]
#[ignore = "lab"]
fn chromium() {
    lab::run(&["chromium"], |lab| {
        let _site = website(lab);
        // It has roots of its own, which lack the lab's.
        let script =
            format!("chromium --headless --no-sandbox --ignore-certificate-errors --dump-dom https://{WEB}/");
        works(&job(lab), "Chromium", VARIABLES, &[WEB], &script);
    });
}

/// `script` must print the greeting, having reached the first of the `rules`' hosts in the way that the guide says.
fn works(job: &Job<'_>, program: &str, way: &str, rules: &[&str], script: &str) {
    let mut command = job.command("outgate");
    command.arg("exec").args(rules.iter().flat_map(|rule| ["--allow", rule]));
    command.args(["--", "sh", "-ec", script]).run().success().says(GREETING);
    let allowed = job.records(json!({"event": "decision", "verdict": "allow"}));
    let first = allowed.iter().find(|record| rules[0].contains(record["host"].as_str().unwrap())).unwrap();
    assert_eq!(if first["via"] == "capture" { CAPTURE } else { VARIABLES }, way);
    let row = GUIDE.lines().find(|line| line.starts_with(&format!("| {program} |")));
    assert!(
        row.is_some_and(|row| row.contains(way)),
        "docs/guides/exec.md must say that {program} uses {way}"
    );
}

/// Returns where the lab's user finds them.
pub fn show_tools(lab: &Lab) -> &'static Path {
    for name in ["lab-programs", "lab-node"] {
        let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(name);
        assert!(tools.exists(), "this test needs {tools:?}, which .ci/run installs");
        lab.sh(&format!("mkdir -p {TOOLS}/{name}; mount --bind '{}' {TOOLS}/{name}", tools.display()))
            .success();
    }
    Path::new(TOOLS)
}

/// The lab's CA stands for the public ones. Naming it in `SSL_CERT_FILE` reaches the programs that bring their own.
fn job(lab: &Lab) -> Job<'_> {
    show_tools(lab);
    lab.trust_ca();
    let mut job = Job::of_user(lab);
    job.variables.push(("SSL_CERT_FILE", SYSTEM_ROOTS));
    let installed = format!("{TOOLS}/lab-programs/bin:{TOOLS}/lab-node/node_modules/.bin");
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin:{installed}", lab.path("bin").display());
    job.variables.push(("PATH", path.leak()));
    job
}

fn website(lab: &Lab) -> Origin {
    lab.https(WEB, |_| Response::ok(GREETING).with("Content-Type", "text/html"))
}

/// It also makes the lab's CA the only root of Debian's Java.
fn maven_repository(lab: &Lab) -> Origin {
    lab.sh("keytool -importcert -noprompt -file ca.pem -storetype jks -keystore cacerts -storepass changeit
            mount --bind cacerts /etc/ssl/certs/java/cacerts")
        .success();
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>test.example</groupId><artifactId>hello</artifactId>
         <version>1</version><packaging>pom</packaging><properties><greeting>{GREETING}</greeting></properties></project>"
    );
    lab.https("maven.example.test", move |request| match request.path() {
        "/test/example/hello/1/hello-1.pom" => Response::ok(pom.clone()),
        "/test/example/hello/1/hello-1.txt" => Response::ok(GREETING),
        _ => Response::new(404, ""),
    })
}

/// Starts a server in the world, which ends with the lab, and waits until it listens.
fn serve(lab: &Lab, command: &mut Command, address: (std::net::IpAddr, u16)) {
    lab.in_world(|| command.stdin(Stdio::null()).spawn().map(drop).unwrap());
    wait_until("the server", || TcpStream::connect(address).is_ok());
}
