//! What `limits.misses` counts, and what it leaves free.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use crate::downloads::registry;
use crate::fixture::*;
use crate::support::*;

const BUDGET: usize = 8192;
/// The length of each path from [`long_paths`].
const LONG: usize = 200;

/// An npm registry could have each of them, and they share no word.
fn long_paths(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("/{number:0width$}", width = LONG - 1))
}

fn strict(profile: &str, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Inspected {
    Inspected::several(&[(HOST, &format!("profile: {profile}, strict: true"))], respond)
}

fn page(html: &str) -> Response {
    Response::ok(html).with("Content-Type", "text/html; charset=utf-8")
}

/// Asks for each path until the budget refuses one, and gives the number that passed.
fn count_passed(paths: impl Iterator<Item = String>, ask: impl Fn(&str) -> Response) -> usize {
    paths.take_while(|path| ask(path).status != 429).count()
}

#[test]
fn misses_keep_to_their_budget_however_many_are_sent_at_once_and_hits_are_free() {
    let host = registry("npm", "");
    let ask = |path: String| host.ask(&format!("GET {path}"), "");
    (0..50).for_each(|index| _ = ask(format!("/a/{index:0193}.tgz")).assert_status(200));
    (0..50).for_each(|_| _ = ask(format!("/missing{:0192}", 0)).assert_status(404));
    thread::scope(|scope| {
        (1..60).for_each(|index| _ = scope.spawn(move || ask(format!("/missing{index:0192}"))))
    });

    let missed: BTreeSet<_> = host.seen().into_iter().filter(|line| line.contains("missing")).collect();
    assert_eq!(missed.len(), BUDGET / 200);
    assert_eq!(host.proxy.records(json!({"event": "decision", "limit": "misses"})).len(), 60 - missed.len());
    ask(format!("/a/{:0193}.tgz", 7)).assert_status(200);
}

#[test]
fn a_named_query_always_counts_as_a_miss() {
    let host = registry("oci", "");
    let statuses =
        Vec::from_iter((0..40).map(|index| host.ask(&format!("GET /token?scope={index:0250}"), "").status));
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), BUDGET / 256);
}

#[test]
fn a_field_that_the_client_chooses_counts_once_for_each_value() {
    let host = registry("github", "");
    let ask = |value: &str| host.ask("GET /a", &format!("Accept: {value}\r\n"));
    assert_eq!(count_passed(long_paths(0..1).flat_map(|value| vec![value; 60]), ask), 60);
    assert_eq!(count_passed(long_paths(0..60), ask), BUDGET / LONG);
    assert_eq!(host.seen().len(), 60 + BUDGET / LONG);
}

#[test]
fn a_redirect_from_http_to_https_is_free_only_if_a_file_is_at_its_end() {
    let secure = strict("github", |request| {
        Response::new(if request.path().ends_with(".zip") { 200 } else { 404 }, "")
    });
    let secure_url = secure.origin.url(HOST, "");
    let plain = Origin::http(move |request| {
        Response::new(301, "").with("Location", &format!("{secure_url}{}", request.target))
    });
    let exceptions = format!("exceptions: [{}, ", exception(HOST, &plain));
    secure.proxy.reload(
        &policy("profile: github\nstrict: true", &secure.origin).replace("exceptions: [", &exceptions),
    );
    let follow = |path: &str| match secure.proxy.get(&plain.url(HOST, path)) {
        redirect if redirect.status == 301 => secure.ask(&format!("GET {path}"), ""),
        refusal => refusal,
    };

    assert_eq!(count_passed(long_paths(0..60).map(|path| path + ".zip"), follow), 60);
    assert_eq!(count_passed(long_paths(100..160), follow), BUDGET / LONG);
    assert_eq!(plain.requests().len(), 60 + BUDGET / LONG);
    assert_eq!(secure.seen().len(), plain.requests().len());
}

#[test]
fn one_file_at_the_end_of_every_redirect_frees_only_one_path() {
    let host = strict("github", |request| match request.path() {
        "/logo.png" => Response::ok(""),
        path => Response::new(302, "").with("Location", &format!("/logo.png?from={path}")),
    });
    let follow = |path: &str| {
        let reply = host.ask(&format!("GET {path}"), "");
        reply.header("location").map_or(reply.clone(), |link| host.ask(&format!("GET {link}"), ""))
    };
    assert_eq!(count_passed(long_paths(0..60), follow), 1 + BUDGET / LONG);
    assert_eq!(host.seen().len(), 2 * (1 + BUDGET / LONG));
}

#[test]
fn an_origin_that_answers_everything_with_a_page_frees_no_path() {
    for profile in ["npm", "github"] {
        let host = strict(profile, |request| page(&format!("<a href='/login?next={}'>", request.path())));
        let passed = count_passed(long_paths(0..60), |path| host.ask(&format!("GET {path}"), ""));
        assert_eq!([passed, host.seen().len()], [BUDGET / LONG; 2], "{profile}");
    }
}

#[test]
fn a_listing_is_a_hit_only_if_it_has_a_file_that_no_other_had() {
    let listings = || long_paths(0..60).map(|path| path + "/");
    let honest = strict("pypi", |_| page("<a href='a-1.0.tar.gz'>"));
    assert_eq!(count_passed(listings(), |path| honest.ask(&format!("GET {path}"), "")), 60);

    let same = strict("pypi", |_| page("<a href='/a-1.0.tar.gz'>"));
    let passed = count_passed(listings(), |path| same.ask(&format!("GET {path}"), ""));
    assert_eq!([passed, same.seen().len()], [1 + BUDGET / LONG; 2]);
}

#[test]
fn a_file_in_another_repository_and_a_missing_checksum_cost_little() {
    let host = strict("maven", |request| {
        let is_there = request.path().starts_with("/central/") && !request.path().ends_with(".sha512");
        Response::new(if is_there { 200 } else { 404 }, "")
    });
    let mut client = host.open();
    for number in 0..150 {
        let name = format!("some-library-{number}");
        let file = format!("org/example/group{number}/{name}/1.{number}/{name}-1.{number}");
        for (path, status) in [
            (format!("/private/releases/{file}.pom"), 404),
            (format!("/private/releases/{file}.jar"), 404),
            (format!("/central/{file}.pom"), 200),
            (format!("/central/{file}.pom.sha512"), 404),
        ] {
            client.exchange(host.head(&format!("GET {path}"), "")).assert_status(status);
        }
    }
    let missed = host.seen().into_iter().filter(|line| !line.starts_with("GET /central/"));
    assert!(missed.map(|line| line.len()).sum::<usize>() > 3 * BUDGET);
}

#[test]
fn parallel_misses_leave_room_for_the_hits_that_explain_them() {
    const WORKERS: usize = 50;
    let host = strict("maven", |request| {
        Response::new(if request.path().starts_with("/second/") { 200 } else { 404 }, "")
    });
    // No hit is asked for until the misses have taken most of the budget.
    let resolve = |number: usize| {
        let file = format!("/a{number:02}/b{number:0235}/c{number:02}.jar");
        host.ask(&format!("GET /first{file}"), "").assert_status(404);
        wait_until("the budget to fill", || host.seen().len() >= BUDGET / 256 - 1);
        host.ask(&format!("GET /second{file}"), "").assert_status(200);
    };
    thread::scope(|scope| (0..WORKERS).for_each(|number| _ = scope.spawn(move || resolve(number))));
    assert_eq!(host.seen().len(), 2 * WORKERS);
}

#[test]
fn a_hit_explains_no_text_that_is_added_to_its_path() {
    const FILE: &str = "/org/a/1.0/a-1.0.jar";
    let host = strict("maven", |request| Response::new(if request.path() == FILE { 200 } else { 404 }, ""));
    let ask = |data: &str| {
        let reply = host.ask(&format!("GET {data}{FILE}"), "");
        host.ask(&format!("GET {FILE}"), "").assert_status(200);
        reply
    };
    assert_eq!(count_passed(long_paths(0..60), ask), BUDGET / LONG);
    assert_eq!(host.seen().iter().filter(|line| line.len() > LONG).count(), BUDGET / LONG);
}
