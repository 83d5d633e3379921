//! Moving bytes. Each test runs with splice and with the copying fallback.

use std::thread;
use std::time::Duration;

use crate::fixtures::*;

#[test]
fn bulk_data_arrives_intact_and_is_counted_exactly() {
    let origin = Origin::echo();
    let payload = [hello(), noise(12 << 20)].concat();
    for proxy in both_relays(&policy(&origin, "")) {
        in_parallel(2, |_| assert!(pump(proxy.tunnel(&origin.authority(OK)), &payload) == payload));

        for close in proxy.await_records(2, json!({"event": "close"})) {
            assert_has(
                &close,
                json!({"reason": "CLOSED", "host": OK, "bytes_up": payload.len(), "bytes_down": payload.len()}),
            );
        }
        let counted =
            || proxy.metric("outgate_bytes_total", &["direction=\"up\""]) == 2.0 * payload.len() as f64;
        wait_until("the metrics to count the bytes", counted);
    }
}

#[test]
fn pieces_of_every_size_are_passed_on_at_once() {
    let origin = Origin::echo();
    for proxy in both_relays(&policy(&origin, "")) {
        let mut tunnel = live_tunnel(&proxy, &origin);
        let sizes = (0..17).flat_map(|power| [(1 << power) + 1, 1 << power, 1]);
        for size in sizes.clone() {
            tunnel.assert_echoes(noise(size));
        }
        tunnel.close_write().assert_closed();

        let sent = hello().len() + sizes.sum::<usize>();
        assert_has(&proxy.record(json!({"event": "close"})), json!({"bytes_up": sent, "bytes_down": sent}));
    }
}

#[test]
fn a_plain_exchange_is_counted_as_the_origin_saw_it() {
    let origin = Origin::http(|_| Response::ok(noise(3 << 20)));
    for (index, proxy) in both_relays(&policy(&origin, "")).enumerate() {
        let head = format!(
            "PUT {} HTTP/1.1\r\nHost: {OK}\r\nContent-Length: {}\r\n\r\n",
            origin.url(OK, "/"),
            2 << 20
        );
        assert!(proxy.client().send(head).exchange(noise(2 << 20)).body == noise(3 << 20));
        assert!(origin.requests()[index].body == noise(2 << 20));

        let close = proxy.record(json!({"event": "close"}));
        drop(proxy);
        let seen = &origin.finished(index + 1)[index];
        assert_has(
            &close,
            json!({"reason": "CLOSED", "bytes_up": seen.bytes_in, "bytes_down": seen.bytes_out}),
        );
    }
}

#[test]
fn the_origin_can_answer_after_the_client_has_finished() {
    let origin = Origin::raw(|mut conn| {
        conn.rest();
        conn.send(noise(1 << 20));
    });
    for proxy in both_relays(&policy(&origin, "")) {
        assert!(pump(proxy.tunnel(&origin.authority(OK)), &hello()) == noise(1 << 20));
        assert_has(
            &proxy.record(json!({"event": "close"})),
            json!({"reason": "CLOSED", "bytes_down": 1 << 20}),
        );
    }
}

#[test]
fn the_client_can_go_on_after_the_origin_has_finished() {
    let origin = Origin::raw(|mut conn| drop(conn.send("bye").close_write().rest()));
    for (index, proxy) in both_relays(&policy(&origin, "")).enumerate() {
        let mut tunnel = proxy.tunnel(&origin.authority(OK));
        assert_eq!(tunnel.send(hello()).rest(), b"bye");
        tunnel.send(noise(1 << 20)).close_write();
        assert!(origin.finished(index + 1)[index].received == [hello(), noise(1 << 20)].concat());
    }
}

#[test]
fn a_reader_that_falls_behind_loses_nothing() {
    let origin = Origin::raw(|mut conn| drop(conn.send(noise(24 << 20)).close_write().rest()));
    for proxy in both_relays(&policy(&origin, "")) {
        let mut tunnel = proxy.tunnel(&origin.authority(OK));
        tunnel.send(hello());
        let mut received = Vec::new();
        for _ in 0..4 {
            // Long enough for every buffer on the way to fill.
            thread::sleep(Duration::from_millis(100));
            received.extend(tunnel.receive(6 << 20));
        }
        assert!(received == noise(24 << 20));
        tunnel.assert_closed();
    }
}

#[test]
fn a_reset_is_blamed_on_the_side_that_sent_it() {
    let origin = Origin::raw(|mut conn| {
        let first = conn.receive(hello().len());
        let mut order = [0];
        if std::io::Read::read(conn.send(first), &mut order).is_ok_and(|read| read == 1) {
            conn.reset();
        }
    });
    for proxy in both_relays(&policy(&origin, "")) {
        live_tunnel(&proxy, &origin).reset();
        assert_has(&proxy.record(json!({"event": "close"})), json!({"reason": "CLIENT_RESET"}));

        live_tunnel(&proxy, &origin).send("!").assert_closed();
        assert_has(
            &proxy.await_records(2, json!({"event": "close"}))[1],
            json!({"reason": "UPSTREAM_RESET"}),
        );
    }
}

#[test]
fn only_idleness_ends_a_tunnel_and_traffic_either_way_is_not_idle() {
    const EVENTS: usize = 50;
    let trickle = |conn: &mut Conn| {
        for _ in 0..EVENTS {
            conn.send(".");
            thread::sleep(Duration::from_millis(150));
        }
    };
    let talker = Origin::raw(move |mut conn| {
        trickle(&mut conn);
        conn.rest();
    });
    let listener = sink();
    // The traffic outlasts every one of these.
    let limits = policy_for(&[(OK, &talker), (OK, &listener)], "limits: {idle: 4s}");
    let proxy = setup(&(limits + "timeouts: {head: 3s, connect: 3s}")).start();

    in_parallel(2, |index| {
        let mut tunnel = proxy.tunnel(&[&talker, &listener][index].authority(OK));
        tunnel.send(hello());
        if index == 1 {
            trickle(&mut tunnel);
        }
        tunnel.rest();
    });
    let idle = |port: u16| proxy.record(json!({"event": "close", "reason": "IDLE_TIMEOUT", "port": port}));
    assert_eq!(idle(talker.port())["bytes_down"], EVENTS);
    assert_eq!(idle(listener.port())["bytes_up"], hello().len() + EVENTS);
}

#[test]
fn a_slow_answer_is_bound_by_the_idle_limit_alone() {
    let origin = Origin::http(|_| {
        thread::sleep(Duration::from_secs(5));
        Response::ok("at last")
    });
    let patient = setup(&(policy(&origin, "") + "timeouts: {head: 2s, connect: 2s}")).start();
    let hasty = serve(&origin, "limits: {idle: 1s}");

    let replies = in_parallel(2, |index| [&patient, &hasty][index].get(&origin.url(OK, "/")));
    assert_eq!(replies[0].text(), "at last");
    replies[1].assert_status(504);
    assert_has(&hasty.record(json!({"event": "close"})), json!({"reason": "IDLE_TIMEOUT"}));
}

#[test]
#[cfg(target_os = "linux")]
fn only_a_busy_tunnel_holds_a_pipe() {
    const TUNNELS: usize = 100;
    let descriptors = |proxy: &Proxy, kind: &str| {
        let entries = std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap();
        let targets = entries.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with(kind)).count()
    };
    let origin = Origin::echo();
    let flood = Origin::raw(|mut conn| while std::io::Write::write_all(&mut conn, &[0; 1 << 16]).is_ok() {});
    let mut relays = both_relays(&policy_for(&[(OK, &origin), (OK, &flood)], ""));
    let (splicing, copying) = (relays.next().unwrap(), relays.next().unwrap());

    for (proxy, splices) in [(&splicing, true), (&copying, false)] {
        let before = descriptors(proxy, "pipe:");
        let mut busy = proxy.tunnel(&flood.authority(OK));
        busy.send(hello()).receive(16 << 20);
        wait_until("the relay to be the one asked for", || (descriptors(proxy, "pipe:") > before) == splices);
    }

    let sockets = descriptors(&splicing, "socket:");
    let mut idle: Vec<_> = (0..TUNNELS).map(|_| live_tunnel(&splicing, &origin)).collect();
    for tunnel in &mut idle {
        tunnel.assert_echoes(noise(128 << 10));
    }
    wait_until("idle tunnels to give up their pipes", || descriptors(&splicing, "pipe:") < TUNNELS);
    drop(idle);
    wait_until("closed tunnels to give up their sockets", || {
        descriptors(&splicing, "socket:") <= sockets + 2
    });
}
