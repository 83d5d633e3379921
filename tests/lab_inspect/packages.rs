//! Package managers under the download-only profiles.

use crate::job::Job;
use crate::support::lab::registries::{self, GREETING, Registry};
use crate::support::lab::{self, Lab};
use crate::support::*;

#[test]
#[ignore = "lab"]
fn npm_installs_and_audits_but_cannot_publish() {
    lab::run(registries::NPM, |lab| {
        let npm = registries::npm(lab);
        let job = install(lab, &npm, "profile: npm");
        let flags = "--registry https://npm.example.test/ --cache npm-cache --no-update-notifier";
        job.run(&format!("npm install {flags} @lab/hello; npm audit {flags}"))
            .success()
            .says("0 vulnerabilities");
        job.run(&format!("npm publish {flags} --//npm.example.test/:_authToken=mine"))
            .failure()
            .says("403")
            .says("REQUEST_NOT_ALLOWED");

        let requests = npm.requests();
        assert!(requests.contains(&"GET /@lab%2fhello".into()), "{requests:?}");
        assert!(requests.contains(&"POST /-/npm/v1/security/advisories/bulk".into()), "{requests:?}");
        assert!(!requests.iter().any(|request| request.starts_with("PUT")), "{requests:?}");
        job.assert_logged(json!({"method": "PUT", "reason": "REQUEST_NOT_ALLOWED"}));
    });
}

#[test]
#[ignore = "lab"]
fn pip_installs() {
    lab::run(registries::PIP, |lab| {
        install(lab, &registries::pip(lab), "profile: pypi");
    });
}

#[test]
#[ignore = "lab"]
fn cargo_fetches() {
    lab::run(registries::CARGO, |lab| {
        install(lab, &registries::cargo(lab), "requests: ['GET /**']");
    });
}

#[test]
#[ignore = "lab"]
fn git_clones_under_the_github_profile() {
    lab::run(registries::GIT, |lab| {
        let forge = registries::git(lab);
        let job = install(lab, &forge, "profile: github");
        job.run("git -C app push origin HEAD:topic")
            .failure()
            .says("Pushing to this repository is not allowed");
    });
}

#[test]
#[ignore = "lab"]
fn gem_installs_but_cannot_push() {
    lab::run(&["gem", "ruby"], |lab| {
        let specification = "Gem::Specification.new('lab-hello', '1.0.0') { |gem| \
            gem.summary = 'a greeting'; gem.authors = ['tests']; gem.files = ['lib/hello.rb'] }";
        lab.write("gem/hello.gemspec", specification);
        lab.write("gem/lib/hello.rb", format!("puts {GREETING:?}"));
        lab.sh("cd gem; gem build hello.gemspec; mkdir gems; mv *.gem gems; gem generate_index").success();
        let root = lab.path("gem");
        let origin = lab.https("gems.example.test", move |request| {
            let file = std::fs::read(root.join(request.path().trim_start_matches('/')));
            file.map_or_else(|_| Response::new(404, ""), Response::ok)
        });

        let job = Job::new(lab, &["host: gems.example.test, profile: rubygems"]);
        let setup =
            "export HOME=$PWD GEM_HOME=$PWD/gems GEM_HOST_API_KEY=mine; host=https://gems.example.test";
        job.run(&format!("{setup}; gem install -N --clear-sources -s $host lab-hello; ruby -r hello -e 0"))
            .success()
            .says(GREETING);
        job.run(&format!("{setup}; gem push --host $host gems/cache/*.gem"))
            .failure()
            .says("REQUEST_NOT_ALLOWED");
        assert!(origin.requests().iter().all(|request| request.method != "POST"));
    });
}

/// Runs the registry's own script, with `keys` on each of its hosts.
pub fn install<'a>(lab: &'a Lab, registry: &Registry, keys: &str) -> Job<'a> {
    let entries: Vec<_> = registry.hosts.iter().map(|host| format!("host: {host}, {keys}")).collect();
    let job = Job::new(lab, &entries.iter().map(String::as_str).collect::<Vec<_>>());
    // The lab keeps its toolchains in its own folder.
    job.exec(&["--read", lab.path("").to_str().unwrap()], &registry.script).run().success().says(GREETING);
    for host in &registry.hosts {
        job.assert_logged(json!({"host": host, "method": "GET", "inspected": true, "verdict": "allow"}));
    }
    job
}
