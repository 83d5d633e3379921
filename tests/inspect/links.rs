//! The URLs that an origin gives in a redirect or a listing, which no grammar need have.

use crate::downloads::registry;
use crate::fixture::*;
use crate::git::gzip;
use crate::support::*;

const FILES: &str = "files.example.test";
const NPM: &str = "profile: npm, strict: true";
const PYPI: &str = "profile: pypi, strict: true";

/// It gives `reply` for `path`, and has every other file.
fn answering_at(path: &'static str, reply: Response, entries: &[(&str, &str)]) -> Inspected {
    Inspected::several(
        entries,
        move |request| if request.path() == path { reply.clone() } else { Response::ok("") },
    )
}

fn redirect(to: &str) -> Response {
    Response::new(302, "").with("Location", to)
}

fn page(html: &str) -> Response {
    Response::ok(html).with("Content-Type", "text/html")
}

/// The target that the origin got for this one.
#[track_caller]
fn forwarded(host: &Inspected, target: &str) -> String {
    host.ask(&format!("GET {target}"), "").assert_status(200);
    host.origin.requests().pop().unwrap().target
}

#[test]
fn a_target_that_the_origin_issued_may_be_followed() {
    let host = registry("npm", "");
    host.assert_splits(&[], &["GET /any/where?sig=issued"]);
    host.ask("GET /moved", "").assert_status(302);
    host.assert_splits(&["GET /any/where?sig=issued"], &["GET /any/where?sig=forged"]);
}

#[test]
fn a_link_keeps_its_query_however_it_is_escaped_and_the_choice_of_escapes_does_not_go_up() {
    const LINK: &str = "/b%7Eb/a-1.0%2bcpu.whl?sig=x%3d%7E&v=1";
    const CANONICAL: &str = "/b~b/a-1.0%2Bcpu.whl?sig=x%3D~&v=1";
    let json = Response::ok(json!({"files": [{"url": LINK}]}).to_string())
        .with("Content-Type", "application/vnd.pypi.simple.v1+json");
    let html = page(&format!("<a href=\"{}#sha256=00\">", LINK.replace('&', "&amp;")));
    let packed = Response { body: gzip(&html.body), ..html.clone() }.with("Content-Encoding", "gzip");
    for reply in [redirect(LINK), json, html, packed] {
        let body = reply.body.clone();
        let host = answering_at("/simple/a/", reply, &[(HOST, PYPI)]);
        assert_eq!(forwarded(&host, CANONICAL), "/b~b/a-1.0%2Bcpu.whl");
        assert_eq!(host.ask("GET /simple/a/", "Accept-Encoding: gzip\r\n").body, body);

        assert_eq!(forwarded(&host, LINK), LINK);
        for respelled in [CANONICAL, "/%62%7eb/a-1.0+cpu.whl?sig=%78%3d%7e&v=%31"] {
            assert_eq!(forwarded(&host, respelled), CANONICAL);
        }
        for other in ["sig=x%3D~&v=2", "sig=x%3D~%26v=1", "sig=x%3D~&v=1&data"] {
            assert_eq!(forwarded(&host, &format!("/b~b/a-1.0%2Bcpu.whl?{other}")), "/b~b/a-1.0%2Bcpu.whl");
        }
    }
}

#[test]
fn a_listed_wheel_has_its_metadata_beside_it() {
    let host = answering_at("/simple/a/", page("<a href='../../(a)/a.whl?sig=1'>"), &[(HOST, PYPI)]);
    host.ask("GET /simple/a/", "").assert_status(200);
    host.assert_splits(&["GET /(a)/a.whl.metadata?sig=1"], &["GET /(a)/b.whl.metadata?sig=1"]);
}

#[test]
fn only_the_registrys_own_part_of_a_listing_gives_links() {
    let version =
        json!({"dist": {"tarball": "/blobs/1/content?sig=1"}, "homepage": "/blobs/2/content?sig=1"});
    let listing = json!({"readme": "<a href=\"/blobs/3/content?sig=1\">", "versions": {"1.0.0": version}});
    let host = answering_at("/ms", Response::ok(listing.to_string()), &[(HOST, NPM)]);
    host.ask("GET /ms", "").assert_status(200);
    host.assert_splits(
        &["GET /blobs/1/content?sig=1"],
        &["GET /blobs/2/content?sig=1", "GET /blobs/3/content?sig=1"],
    );
}

#[test]
fn a_link_serves_its_own_host_and_its_own_run_alone() {
    const LINK: &str = "GET /blobs/1/content?sig=1";
    let link = redirect(&format!("https://{FILES}/blobs/1/content?sig=1"));
    let host = answering_at("/ms", link, &[(HOST, NPM), (FILES, NPM)]);
    host.ask("GET /ms", "").assert_status(302);
    host.ask(LINK, "").assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask_at(FILES, LINK, "").assert_status(200);
    assert_eq!(host.seen(), ["GET /ms", LINK]);

    let host = answering_at("/ms", redirect("/blobs/1/content?sig=1"), &[(HOST, NPM)]);
    host.ask("GET /ms", "").assert_status(302);
    let other = host.proxy.start_run(json!({"env": "default"}));
    host.open_with(&other.authorization())
        .exchange(host.head(LINK, ""))
        .assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask(LINK, "").assert_status(200);
    assert_eq!(host.seen(), ["GET /ms", LINK]);
}

#[test]
fn only_a_hosts_own_link_to_a_package_leads_out_of_its_base() {
    let based = format!("{PYPI}, base: /team/simple");
    let host = Inspected::several(&[(HOST, &based), (FILES, PYPI)], |request| match request.path() {
        "/team/simple/a/" => page("<a href='/store/a.whl'><a href='/admin/'>"),
        "/simple/b/" => page(&format!("<a href='https://{HOST}/store/b.whl'>")),
        _ => Response::ok(""),
    });
    host.assert_splits(&["GET /team/simple/a/"], &["GET /store/a.whl"]);
    host.ask_at(FILES, "GET /simple/b/", "").assert_status(200);
    host.assert_splits(&["GET /store/a.whl"], &["GET /store/b.whl", "GET /admin/", "DELETE /store/a.whl"]);
}
