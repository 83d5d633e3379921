//! Large builds under the default `limits.misses`. With `--nocapture`, these print the figures in
//! `docs/reference/strict.md`.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use crate::job::Job;
use crate::support::lab::registries::GREETING;
use crate::support::lab::{self, Lab};
use crate::support::*;

const BUDGET: usize = 8 << 10;
const DEPENDENCIES: usize = 300;
/// The length of each path that uses up what a build has left of the budget.
const PROBE: usize = 100;
const PROBED: &str = "probed.example.test";

#[test]
#[ignore = "lab"]
fn gradle_resolves_300_dependencies_from_two_repositories() {
    lab::run(&["gradle", "keytool", "curl"], |lab| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut files = [HashMap::new(), HashMap::new()];
        let mut dependencies = String::new();
        for number in 0..DEPENDENCIES {
            let group = format!("org.{}.{}", word(&mut random), word(&mut random));
            let name = format!("{}-{}", word(&mut random), word(&mut random));
            let version = format!("{}.{}.{}", random.u8(..9), random.u8(..30), random.u8(..9));
            let pom = format!(
                "<project><modelVersion>4.0.0</modelVersion><groupId>{group}</groupId>\
                 <artifactId>{name}</artifactId><version>{version}</version></project>"
            );
            // The first repository is a company's own, and has few of them.
            let (index, root) = if number % 30 == 0 { (0, "repository/releases") } else { (1, "maven2") };
            let stem = format!("/{root}/{}/{name}/{version}/{name}-{version}", group.replace('.', "/"));
            files[index].insert(format!("{stem}.pom"), pom.into());
            files[index].insert(format!("{stem}.jar"), GREETING.into());
            dependencies += &format!("jars '{group}:{name}:{version}'\n");
        }
        let [own, central] = files;
        let origins = [serving(lab, "own.example.test", own), serving(lab, "central.example.test", central)];
        let job = job(lab, "maven", &["own.example.test", "central.example.test"]);
        job.write(
            "build.gradle",
            format!(
                "repositories {{
                   maven {{ url 'https://own.example.test/repository/releases' }}
                   maven {{ url 'https://central.example.test/maven2' }}
                 }}
                 configurations {{ jars }}
                 dependencies {{ {dependencies} }}
                 task count {{ doLast {{ println configurations.jars.files.size() + ' dependencies' }} }}"
            ),
        );
        build(lab, &job, "gradle --no-daemon --max-workers 64 count", &origins);
    });
}

#[test]
#[ignore = "lab"]
fn go_mod_tidy_finds_300_imports() {
    lab::run(&["/usr/bin/go", "/usr/bin/python3", "curl"], |lab| {
        const PACKAGES_IN_A_MODULE: usize = 2;
        let mut random = fastrand::Rng::with_seed(2);
        let mut modules = Vec::new();
        let mut imports = String::new();
        for _ in 0..DEPENDENCIES / PACKAGES_IN_A_MODULE {
            let module = format!("forge.example.test/{}/{}", word(&mut random), word(&mut random));
            let packages = [word(&mut random), format!("pkg/{}", word(&mut random))];
            lab.write(&format!("go/{module}@v1.0.0/go.mod"), format!("module {module}\n"));
            for package in packages {
                lab.write(&format!("go/{module}@v1.0.0/{package}/a.go"), "package a\n");
                imports += &format!("import _ \"{module}/{package}\"\n");
            }
            modules.push(module);
        }
        lab.sh("cd go; /usr/bin/python3 -c \"import glob, zipfile
for module in glob.glob('*/*/*'):
    with zipfile.ZipFile(module + '.zip', 'w') as archive:
        for file in [module + '/go.mod', *glob.glob(module + '/**/*.go', recursive=True)]: archive.write(file)\"")
            .success();
        let files = modules.iter().flat_map(|module| {
            [
                ("list", b"v1.0.0\n".to_vec()),
                ("v1.0.0.info", br#"{"Version": "v1.0.0"}"#.to_vec()),
                ("v1.0.0.mod", format!("module {module}\n").into()),
                ("v1.0.0.zip", fs::read(lab.path(&format!("go/{module}@v1.0.0.zip"))).unwrap()),
            ]
            .map(|(name, file)| (format!("/{module}/@v/{name}"), file))
        });
        let origins = [serving(lab, "go.example.test", files.collect())];
        let job = job(lab, "go", &["go.example.test"]);
        job.write("job/go.mod", "module job\ngo 1.19\n");
        job.write("job/main.go", format!("package main\n{imports}func main() {{}}\n"));
        // With many cores, go has many misses under way before the hits that explain them.
        let script =
            "cd job; export GOMAXPROCS=64 GOPROXY=https://go.example.test GOSUMDB=off; /usr/bin/go mod tidy
            echo $(/usr/bin/go list -deps | grep -c forge) dependencies";
        build(lab, &job, script, &origins);
    });
}

/// No two names share a word, which is the worst case for the budget.
fn word(random: &mut fastrand::Rng) -> String {
    (0..random.usize(5..=9)).map(|_| random.lowercase()).collect()
}

/// Gives the origin, and the paths that it has.
fn serving(lab: &Lab, host: &str, files: HashMap<String, Vec<u8>>) -> (Origin, BTreeSet<String>) {
    let paths = files.keys().cloned().collect();
    (crate::strict::serving(lab, host, files), paths)
}

fn job<'a>(lab: &'a Lab, profile: &str, hosts: &[&str]) -> Job<'a> {
    let entries = hosts.iter().map(|host| format!("host: {host}, profile: {profile}, strict: true"));
    let entries = Vec::from_iter(entries.chain([format!("host: {PROBED}, profile: npm, strict: true")]));
    Job::new(lab, &Vec::from_iter(entries.iter().map(String::as_str)))
}

/// Runs the build, and then uses up the budget in the same run, to see how much of it was left.
#[track_caller]
fn build(lab: &Lab, job: &Job<'_>, script: &str, origins: &[(Origin, BTreeSet<String>)]) {
    let probed = lab.https(PROBED, |_| Response::new(404, ""));
    let probe = format!(
        "for number in $(seq -f %0{}g 100); do
           [ $(curl -s -o /dev/null -w '%{{http_code}}' https://{PROBED}/$number) = 404 ] || break
         done",
        PROBE - 1
    );
    job.run(&format!("{script}\n{probe}")).success().says(&format!("{DEPENDENCIES} dependencies"));
    let refusals = log::records(&job.log_dir(), &json!({"verdict": "deny"}));
    assert_eq!(refusals.len(), 1, "{refusals:?}");
    assert_has(&refusals[0], json!({"host": PROBED, "limit": "misses"}));

    let missed = BTreeSet::from_iter(origins.iter().flat_map(|(origin, paths)| {
        origin.requests().into_iter().map(|request| request.target).filter(|path| !paths.contains(path))
    }));
    let length: usize = missed.iter().map(String::len).sum();
    let cost = BUDGET - PROBE * probed.requests().len();
    println!("{} missing paths of {length} bytes cost at most {cost} bytes", missed.len());
    assert!(length > 3 * BUDGET, "{length}");
}
