//! What a download is, on each host of the presets for forges and package sources.

use std::sync::Arc;

use super::tokens::Forge::{GitHub, GitLab};
use super::tokens::Token;
use super::tokens::TokenForm::{self, Basic, Bearer};
use crate::policy::inspect::{GitSpec, GraphqlSpec, Sourced, Spec};

/// Every other preset is for an API that takes what the sandbox writes, and stays a list of tunnels.
const PRESETS: [&str; 18] = [
    "alpine",
    "dockerhub",
    "ghcr",
    "github",
    "github-packages",
    "gitlab",
    "gitlab-registry",
    "go",
    "gradle",
    "huggingface",
    "maven",
    "nuget",
    "osv",
    "packagist",
    "rubygems",
    "rustup",
    "ubuntu",
    "ubuntu-ppa",
];

/// Its queries are POST requests, which a scanner cannot do without.
const OSV_API: &str = "api.osv.dev";

/// One thing that a host serves.
#[derive(Clone, Copy)]
pub struct Service {
    /// Without a profile the host takes GET and HEAD, with any query and fields.
    profile: Option<&'static str>,
    base: &'static str,
    /// Only this preset opens it.
    only_in: Option<&'static str>,
    pub token: Option<TokenForm>,
    /// This host hands out signed links to it, which outgate knows only while it inspects that host.
    pub linked_from: &'static [&'static str],
    extra: Extra,
}

#[derive(Clone, Copy, PartialEq)]
enum Extra {
    None,
    /// With a token, GraphQL queries pass. GitHub answers none without one.
    Queries,
    /// The Hub's clients ask for a list of paths with a POST, and clone with git.
    Hub,
}

const FILES: Service = Service::of("files");
const PLAIN_READS: Service = Service { profile: None, ..FILES };

pub fn is_for_downloads(part: &str, host: &str) -> bool {
    PRESETS.contains(&part) && host != OSV_API
}

/// `host` is a rule as a preset spells it. `parts` are all the presets in use.
pub fn services(part: &str, host: &str, parts: &[&str]) -> Vec<Service> {
    let of = Service::of;
    let mut services = match host {
        "github.com" | "lfs.github.com" => vec![of("github").with(Basic(GitHub))],
        "api.github.com" => vec![Service { extra: Extra::Queries, ..of("github").with(Bearer(GitHub)) }],
        "raw.githubusercontent.com" => vec![of("github").with(Bearer(GitHub))],
        "codeload.github.com" => vec![of("github").after(&["github.com", "api.github.com"])],
        "release-assets.githubusercontent.com"
        | "objects.githubusercontent.com"
        | "github-releases.githubusercontent.com"
        | "github-cloud.githubusercontent.com"
        | "github-cloud.s3.amazonaws.com"
        | "patch-diff.githubusercontent.com" => vec![FILES.after(&["github.com", "api.github.com"])],

        "npm.pkg.github.com" => vec![of("npm").with(Bearer(GitHub))],
        "maven.pkg.github.com" => vec![of("maven").with(Basic(GitHub))],
        "nuget.pkg.github.com" => vec![of("nuget").with(Basic(GitHub))],
        "rubygems.pkg.github.com" => vec![of("rubygems").with(Basic(GitHub))],
        "ghcr.io" => vec![of("oci").with(Basic(GitHub))],
        _ if matches!(part, "github-packages" | "ghcr") => vec![FILES.after(&[
            "ghcr.io",
            "npm.pkg.github.com",
            "maven.pkg.github.com",
            "nuget.pkg.github.com",
            "rubygems.pkg.github.com",
        ])],

        "gitlab.com" => vec![
            of("gitlab").with(Basic(GitLab)).only_in("gitlab"),
            of("gitlab").under("/api").with(Bearer(GitLab)).only_in("gitlab"),
            of("oci").under("/jwt").with(Basic(GitLab)).only_in("gitlab-registry"),
        ],
        "registry.gitlab.com" => vec![of("oci").with(Basic(GitLab))],
        "cdn.registry.gitlab-static.net" => vec![FILES.after(&["registry.gitlab.com"])],
        "registry-1.docker.io" | "index.docker.io" | "auth.docker.io" => vec![of("oci")],
        "production.cloudfront.docker.com" => vec![FILES.after(&["registry-1.docker.io", "index.docker.io"])],

        // Anyone can have a bucket here, and read in its access log what was asked of it.
        "storage.googleapis.com" => vec![
            FILES.under("/proxy-golang-org-prod").after(&["proxy.golang.org"]).only_in("go"),
            FILES.under("/osv-vulnerabilities").only_in("osv"),
            FILES.under("/gitlab-gprd-registry").after(&["registry.gitlab.com"]).only_in("gitlab-registry"),
            FILES
                .under("/gitlab-gprd-container-registry")
                .after(&["registry.gitlab.com"])
                .only_in("gitlab-registry"),
        ],

        "proxy.golang.org" | "sum.golang.org" => vec![of("go")],
        "repo.maven.apache.org" | "repo1.maven.org" => vec![of("maven").under("/maven2")],
        "plugins.gradle.org" => vec![of("maven").under("/m2")],
        "maven.google.com" => vec![of("maven")],
        "dl.google.com" => {
            vec![FILES, of("maven").under("/dl/android/maven2"), of("maven").under("/android/maven2")]
        }
        "repo.packagist.org" | "packagist.org" => vec![of("composer")],
        "api.nuget.org"
        | "globalcdn.nuget.org"
        | "azuresearch-usnc.nuget.org"
        | "azuresearch-ussc.nuget.org" => vec![of("nuget")],
        "ppa.launchpad.net" | "ppa.launchpadcontent.net" => vec![of("apt")],
        "huggingface.co" | "hf.co" => vec![Service { extra: Extra::Hub, ..PLAIN_READS }],
        _ => vec![match part {
            "rubygems" => of("rubygems"),
            "ubuntu" => of("apt"),
            "alpine" => of("apk"),
            // Its storage hosts take tokens and signed links that come in bodies of JSON.
            "huggingface" => PLAIN_READS,
            _ => FILES,
        }],
    };
    services.retain(|service| service.only_in.is_none_or(|part| parts.contains(&part)));
    services
}

impl Service {
    /// `takes_any_link` is set where the links that lead here cannot be known.
    pub fn spec(self, source: &Arc<str>, tokens: &[Token], takes_any_link: bool) -> Spec {
        let line = |text: &str| Sourced { text: text.into(), source: source.clone() };
        let credential = self.token.and_then(|form| form.credential(tokens));
        let mut spec = Spec { is_preset: true, ..Spec::default() };
        match self.profile.filter(|_| !takes_any_link) {
            Some(profile) => {
                spec.profile = Some(line(profile));
                spec.base = Some(self.base.into());
                spec.strict = Some(true);
            }
            // A profile lets the entry share its host with others.
            None if !self.base.is_empty() => {
                spec.profile = Some(line("files"));
                spec.base = Some(self.base.into());
            }
            None => spec.requests = Some(vec![line("GET,HEAD /**")]),
        }
        if self.extra == Extra::Queries && credential.is_some() {
            spec.graphql = Some(GraphqlSpec { source: source.clone(), mutations: Vec::new(), path: None });
        }
        if self.extra == Extra::Hub {
            spec.requests.get_or_insert_default().push(line("POST /api/*/*/*/paths-info/*"));
            spec.git = Some(GitSpec { fetch: vec![line("**")], ..GitSpec::default() });
        }
        Spec { credential, ..spec }
    }

    const fn of(profile: &'static str) -> Self {
        Self {
            profile: Some(profile),
            base: "",
            only_in: None,
            token: None,
            linked_from: &[],
            extra: Extra::None,
        }
    }

    fn under(self, base: &'static str) -> Self {
        Self { base, ..self }
    }

    fn only_in(self, preset: &'static str) -> Self {
        Self { only_in: Some(preset), ..self }
    }

    fn with(self, token: TokenForm) -> Self {
        Self { token: Some(token), ..self }
    }

    fn after(self, linked_from: &'static [&'static str]) -> Self {
        Self { linked_from, ..self }
    }
}
