//! A fleet stays up under much work at once, and comes back after an outage. `benches/fleet.rs` times this.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::fixtures::*;
use crate::fleet::*;

/// Does `work` while a bystander on each replica keeps a tunnel open and makes requests, none of which may fail.
fn beside_bystanders(replicas: &[Proxy], origin: &Origin, work: impl FnOnce()) {
    let run = start(&replicas[0], "bystander");
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for replica in replicas {
            let (run, is_over) = (&run, &is_over);
            scope.spawn(move || {
                let mut open = await_tunnel(replica, origin, run);
                while !is_over.load(Ordering::Relaxed) {
                    open.assert_echoes("still served");
                    tunnel(replica, origin, run);
                    thread::sleep(Duration::from_millis(100));
                }
            });
        }
        let _bystanders = Raise(&is_over);
        work();
    });
}

#[test]
#[ignore = "lab"]
fn six_replicas_come_back_after_a_long_outage_and_one_that_is_told_to_end_meanwhile_ends() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), for_runs(&origin, ""));
    let replicas = [(); 6].map(|()| fleet.behind(&link, &policy));
    let mut leaving = fleet.behind(&link, &policy);
    let run = start(&replicas[0], "patient");

    link.set_cut(true);
    let back = Instant::now() + Duration::from_secs(11);
    leaving.signal(rustix::process::Signal::TERM);
    in_parallel(6, |index| {
        while Instant::now() < back {
            let mut client = replicas[index].client();
            client.get(&origin.url(OK, "/"), &run.authorization()).assert_refused(503, "LOG_UNAVAILABLE");
            thread::sleep(Duration::from_millis(200));
        }
    });
    assert_eq!(leaving.wait().code(), Some(1));
    link.set_cut(false);
    replicas.iter().for_each(|replica| drop(await_tunnel(replica, &origin, &run)));
}

#[test]
#[ignore = "lab"]
fn two_thousand_runs_start_from_many_callers_and_expire_together_and_no_bystander_pays() {
    const CALLERS: usize = 125;
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let link = Link::with_round_trip(fleet.store.address, Duration::from_millis(2));
    let replicas = [(); 2].map(|()| fleet.behind(&link, &for_runs(&origin, "")));
    beside_bystanders(&replicas, &origin, || {
        let end = Instant::now() + Duration::from_secs(15);
        in_parallel(CALLERS, |caller| {
            for _ in 0..2000 / CALLERS {
                let ttl = end.saturating_duration_since(Instant::now()).max(Duration::from_secs(5));
                replicas[caller % 2]
                    .start_run(json!({"env": "default", "ttl": format!("{}ms", ttl.as_millis())}));
            }
        });
        wait_until("every run to have its list", || {
            thread::sleep(Duration::from_millis(500));
            fleet.store.sql("select count(*) from outgate.runs where stage = 'ended' and why = 'expired'")
                == "2000\n"
        });
    });
    assert_eq!(fleet.store.sql(r#"select count(*) from outgate.log where line like '%"gap"%'"#), "0\n");
}

#[test]
#[ignore = "lab"]
fn many_open_questions_beside_a_long_list_fence_no_replica() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let names = String::from_iter((0..10_000).map(|number| format!("service{number}.listed{number}.test\n")));
    let policy = for_runs(&origin, "mode: ask, ask: {timeout: 5m}, allowlists: [names.txt]");
    let replicas = [(); 2].map(|()| fleet.setup(&policy).file("names.txt", &names).start());
    beside_bystanders(&replicas, &origin, || {
        let mut waiting = Vec::new();
        for run in (0..20).map(|number| start(&replicas[0], &format!("curious{number}"))) {
            for number in 0..16 {
                let request = format!(
                    "CONNECT servlce{number}.listed{number}.test:443 HTTP/1.1\r\n{}\r\n",
                    run.authorization()
                );
                waiting.push_mut(replicas[0].client()).send(request);
            }
        }
        let questions = wait_for("the other replica to list them all", || {
            replicas[1].api("GET", "/v1/questions", "").json()["requests"]
                .as_array()
                .filter(|all| all.len() == 320)
                .cloned()
        });
        assert!(questions.iter().all(|question| question["looks_like"].is_string()), "{}", questions[0]);
    });
    assert!(!replicas[0].stderr().contains("traffic stops"));
}
