//! What the parent is asked for, and what it never hears of.

use super::*;

#[test]
fn a_tunnel_is_asked_for_by_its_checked_address_with_the_login() {
    let (parent, origin) = (Parent::start(), Origin::echo());
    let proxy = behind(&parent, LOGIN, &origin);
    live_tunnel_on(proxy.client(), OK, &origin, "X-Client: mine\r\n").assert_echoes(noise(40_000));

    let (request, target) = (parent.requests().remove(0), origin.authority(FAR));
    assert_eq!(parent.asked(), [format!("CONNECT {target}")]);
    assert_eq!(request.fields, [("Host".into(), target), ("Proxy-Authorization".into(), login())]);
    assert_has(&proxy.record(json!({"event": "decision"})), json!({"address": FAR, "guarded": null}));
    assert_no_password(&(proxy.log_text() + &proxy.stderr()));
}

#[test]
fn plain_http_goes_in_absolute_form_on_one_connection() {
    let (parent, origin) = (Parent::start(), website());
    let proxy = behind(&parent, LOGIN, &origin);
    let mut client = proxy.client();
    for path in ["/a?b", "/c"] {
        assert_eq!(client.get(&origin.url(OK, path), "").assert_status(200).text(), path);
    }

    assert_eq!(parent.asked(), ["/a?b", "/c"].map(|path| format!("GET {}", origin.url(FAR, path))));
    assert_eq!(parent.server.connections().len(), 1);
    for request in parent.requests() {
        assert_eq!(request.header("host"), Some(&*origin.authority(OK)));
        assert_eq!(request.header("proxy-authorization"), Some(&*login()));
    }
}

#[test]
fn a_tunnel_to_port_80_needs_no_connect_unless_it_carries_tls() {
    let parent = Parent::answering(|request| {
        Some(
            if request.method == "CONNECT" { Response::new(403, "") } else { Response::ok("forwarded") }
                .bytes(),
        )
    });
    let policy = format!(
        "parent: {{url: '{}', resolve: parent}}\nenvironments: {{default: {{allow: [{OK}]}}}}",
        parent.url()
    );
    let (proxy, authority) = (far_setup(&policy).start(), format!("{OK}:80"));

    let reply = proxy.tunnel(&authority).exchange(format!("GET /a HTTP/1.1\r\nHost: {OK}\r\n\r\n"));
    assert_eq!(reply.text(), "forwarded");
    proxy.tunnel(&authority).send(hello()).alert();
    assert_eq!(parent.asked(), [format!("GET http://{OK}/a"), format!("CONNECT {authority}")]);
    proxy.record(json!({"reason": "PARENT_REFUSED", "protocol": "tls"}));
}

#[test]
fn a_websocket_and_a_trace_get_tunnels_so_the_client_never_hears_from_the_parent() {
    let origin = Origin::raw(|mut conn| {
        while let Some(request) = conn.request() {
            if request.header("upgrade").is_none() {
                conn.send(Response::ok(format!("{:?}", request.fields)).bytes());
                continue;
            }
            conn.send(
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
            );
            let frame = conn.receive(4);
            conn.send(frame);
        }
    });
    let parent = Parent::start();
    let (proxy, url) = (behind(&parent, LOGIN, &origin), origin.url(OK, "/"));

    // Each follows a request that leaves a connection to the parent itself open.
    let mut client = proxy.client();
    client.get(&url, "").assert_status(200);
    let echo = client.exchange(format!("TRACE {url} HTTP/1.1\r\nHost: {OK}\r\nMax-Forwards: 1\r\n\r\n"));
    assert_no_password(&echo.assert_status(200).text());
    let mut client = proxy.client();
    client.get(&url, "").assert_status(200);
    client.send(format!(
        "GET {url} HTTP/1.1\r\nHost: {OK}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    ));
    client.reply_head().assert_status(101);
    client.assert_echoes("ping");

    let methods: Vec<_> = parent.requests().into_iter().map(|request| request.method).collect();
    assert_eq!(methods, ["GET", "CONNECT", "GET", "CONNECT"]);
}

#[test]
fn a_request_that_lost_its_tunnel_is_sent_again_in_a_tunnel() {
    let origin = Origin::raw(|mut conn| {
        // It closes on a connection's second request, without an answer.
        conn.request();
        conn.send(Response::ok("").bytes()).request();
    });
    let parent = Parent::start();
    let proxy = behind(&parent, LOGIN, &origin);
    let url = origin.url(OK, "/");
    let mut client = proxy.client();
    client.exchange(format!("TRACE {url} HTTP/1.1\r\nHost: {OK}\r\n\r\n")).assert_status(200);
    client.get(&url, "").assert_status(200);
    let methods: Vec<_> = parent.requests().into_iter().map(|request| request.method).collect();
    assert_eq!(methods, ["CONNECT", "CONNECT"]);
}

#[test]
fn plain_requests_in_a_tunnel_to_another_port_than_80_stay_in_tunnels() {
    let origin = Origin::http(|_| Response::ok("").with("Connection", "close"));
    let parent = Parent::start();
    let proxy = behind(&parent, LOGIN, &origin);
    let mut client = proxy.tunnel(&origin.authority(OK));
    for _ in 0..2 {
        client.exchange(format!("GET / HTTP/1.1\r\nHost: {OK}\r\n\r\n")).assert_status(200);
    }
    let methods: Vec<_> = parent.requests().into_iter().map(|request| request.method).collect();
    assert_eq!(methods, ["CONNECT", "CONNECT"]);
}

#[test]
fn a_greeting_that_comes_with_the_parents_answer_is_passed_on_and_counted() {
    let parent =
        Parent::answering(|_| Some("HTTP/1.1 100 Wait\r\n\r\nHTTP/1.1 200 OK\r\n\r\nSSH-2.0-x\r\n".into()));
    let origin = sink();
    let proxy = far_setup(&behind_policy(&parent.url(), "", &origin, &raw(&origin))).start();
    assert_eq!(proxy.tunnel(&origin.authority(OK)).rest(), b"SSH-2.0-x\r\n");
    assert_has(&proxy.record(json!({"event": "close"})), json!({"bytes_up": 0, "bytes_down": 11}));
}

#[test]
fn an_inspected_request_is_verified_and_brokered_inside_the_parents_tls() {
    let ca = Ca::generate();
    let parent = Parent::on(Origin::at("127.0.0.1:0").tls(&ca, &["127.0.0.1"]), |_| None);
    let origin = Origin::at("127.0.0.1:0").tls(&ca, &[OK]).http(|_| Response::ok(noise(100_000)));
    let inspect = format!("inspect: [{{host: {OK}, credential: {{header: x-api-key, from: {{env: KEY}}}}}}]");
    let policy = behind_policy(&parent.url(), LOGIN, &origin, &inspect) + "tls: {ca: ca, trust: [root.pem]}";
    let proxy = far_setup(&policy).file("root.pem", ca.pem()).env("KEY", "real-key").start();

    let own_ca = std::fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    let mut client = proxy.tunnel(&origin.authority(OK)).tls(&own_ca, OK);
    let reply = client.exchange(format!("GET / HTTP/1.1\r\nHost: {OK}\r\n\r\n"));
    assert!(reply.assert_status(200).body == noise(100_000));
    let request = origin.requests().remove(0);
    assert_eq!(
        (request.header("x-api-key"), request.header("proxy-authorization")),
        (Some("real-key"), None)
    );
    assert_eq!(parent.asked(), [format!("CONNECT {}", origin.authority(FAR))]);
    assert!(!String::from_utf8_lossy(&parent.server.received()).contains("real-key"));
}

#[test]
fn what_the_rules_or_the_guard_refuse_never_reaches_the_parent() {
    let (parent, origin) = (Parent::start(), website());
    let allow = "allow: [inside.example.test, 127.0.0.1]";
    for (keys, by_guard) in
        [("", &["127.0.0.1", "inside.example.test"][..]), ("resolve: parent", &["127.0.0.1"])]
    {
        let proxy = far_setup(&behind_policy(&parent.url(), keys, &origin, allow)).start();
        let before = parent.server.connections().len();
        let by_guard = by_guard.iter().map(|&host| (host, "ADDRESS_LOOPBACK"));
        for (host, reason) in by_guard.chain([(NO, "HOST_NOT_ALLOWED")]) {
            proxy.connect(&format!("{host}:443")).assert_refused(403, reason);
            proxy.get(&format!("http://{host}/")).assert_refused(403, reason);
        }
        proxy.get(&origin.url(OK, "/")).assert_status(200);
        assert_eq!(parent.server.connections().len(), before + 1);
    }
}

#[test]
fn a_name_that_is_left_to_the_parent_is_not_looked_up_and_every_reader_says_so() {
    let (parent, origin) = (Parent::start(), website());
    let proxy = behind(&parent, "resolve: parent", &origin);
    proxy.get(&origin.url(OK, "/a")).assert_status(200);
    proxy.tunnel(&origin.authority(OK)).send(Hello::new(NO).bytes()).alert();
    proxy.connect(&origin.authority(NO)).assert_refused(403, "HOST_NOT_ALLOWED");

    assert_eq!(
        parent.asked(),
        [format!("GET {}", origin.url(OK, "/a")), format!("CONNECT {}", origin.authority(OK))]
    );
    assert_eq!(proxy.dns.names(), [""; 0]);
    proxy.record(json!({"verdict": "allow", "guarded": false, "address": null}));
    proxy.record(json!({"reason": "SNI_MISMATCH", "guarded": false}));
    proxy.record(json!({"reason": "HOST_NOT_ALLOWED", "guarded": null}));

    let source = proxy.log_source();
    let command = |line: &str| {
        let words = line
            .split(' ')
            .enumerate()
            .map(|(place, word)| if place > 0 && word == "log" { &*source } else { word });
        proxy.command(&Vec::from_iter(words)).success()
    };
    command("log summary log").says("left to the parent proxy for 2 requests");
    assert_eq!(command("log summary log --json").json()["unguarded"], 2);
    command("log show log").says("guarded=false");
    let run = proxy.record(json!({"event": "run_start"}))["run"].as_str().unwrap().to_owned();
    command(&format!("log export log --run {run} --format html"))
        .says("The address guard was left to the parent proxy");
    command(&format!("log export log --run {run} --format csv")).says("left to the parent");
    command("log replay log --config policy.yaml").says("0 would change");
    command("check --config policy.yaml").says("left to the parent for each name");
    assert_has(&command("check --config policy.yaml --json").json(), json!({"parent": {"guarded": false}}));
    let explained = command(&format!("explain {} --config policy.yaml --json", origin.authority(OK))).json();
    assert_has(&explained, json!({"parent": parent.url(), "guarded": false, "address": null}));
}

#[test]
fn by_name_leaves_only_its_own_hosts_to_the_parent() {
    let (parent, origin) = (Parent::start(), website());
    let proxy = behind(&parent, &format!("by_name: [{OK2}]"), &origin);
    for host in [OK, OK2] {
        proxy.get(&origin.url(host, "/")).assert_status(200);
    }
    assert_eq!(parent.asked(), [FAR, OK2].map(|host| format!("GET {}", origin.url(host, "/"))));
    proxy.record(json!({"host": OK, "address": FAR, "guarded": null}));
    proxy.record(json!({"host": OK2, "address": null, "guarded": false}));
}

#[test]
fn a_name_on_its_way_to_the_parent_counts_as_an_upload() {
    let (parent, origin) = (Parent::start(), Origin::echo());
    let limits = format!("limits: {{upload: {}}}", OK.len() + 1);
    let proxy = far_setup(&behind_policy(&parent.url(), "resolve: parent", &origin, &limits)).start();
    let _first = proxy.tunnel(&origin.authority(OK));
    proxy.connect(&origin.authority(OK)).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    assert_eq!(parent.asked().len(), 1);
}

#[test]
fn a_bypassed_host_is_dialled_directly_and_meets_the_guard() {
    let (parent, origin) = (Parent::start(), website());
    let keys = "resolve: parent, bypass: ['.example.test']";
    let proxy = setup(&behind_policy(&parent.url(), keys, &origin, "allow: [inside.example.test]")).start();
    proxy.get("http://inside.example.test/").assert_refused(403, "ADDRESS_LOOPBACK");
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    proxy.record(json!({"verdict": "allow", "address": "127.0.0.1", "guarded": null}));
    assert!(parent.server.connections().is_empty());
}

#[test]
fn no_exception_lets_a_client_dial_the_parent() {
    let (parent, origin) = (Parent::on(Origin::at("127.0.0.7:0"), |_| None), website());
    let rules = [("*.example.test", &parent.server), ("127.0.0.7", &parent.server), (OK, &origin)];
    for keys in ["", "bypass: [alias.example.test, 127.0.0.7]"] {
        let url = parent.server.url("parent.example.test", "");
        let proxy = setup(&format!("{}parent: {{url: '{url}', {keys}}}", policy_for(&rules, ""))).start();
        for name in ["parent.example.test", "alias.example.test"] {
            proxy.dns.set(name, &["127.0.0.7"]);
        }
        let before = parent.server.connections().len();
        for host in ["parent.example.test", "alias.example.test", "127.0.0.7"] {
            proxy.connect(&parent.server.authority(host)).assert_refused(403, "ADDRESS_SELF");
        }
        proxy.get(&origin.url(OK, "/")).assert_status(200);
        assert_eq!(parent.server.connections().len(), before + 1);
    }
}

#[test]
fn dns_over_https_goes_through_the_parent() {
    let (parent, origin, ca) = (Parent::start(), website(), Ca::generate());
    let dns = std::sync::Arc::new(Dns::start());
    dns.set(OK, &[FAR]);
    let server = dns.over_https(&ca);
    let address = server.authority(FAR);
    let settings =
        format!("dns: {{servers: ['https://{address}#{}']}}\ntls: {{trust: [root.pem]}}", dns::SERVER_NAME);
    let policy = behind_policy(&parent.url(), LOGIN, &origin, "") + &settings;
    let proxy = far_setup(&policy).file("root.pem", ca.pem()).start();

    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(parent.asked()[0], format!("CONNECT {address}"));
    assert_eq!(dns.names(), [OK]);
}

#[test]
fn a_reload_cuts_a_tunnel_whose_way_it_changes() {
    let (parent, origin) = (Parent::start(), Origin::echo());
    let policy = |keys| behind_policy(&parent.url(), keys, &origin, "");
    let proxy = far_setup(&policy("resolve: parent")).start();
    let mut unguarded = live_tunnel(&proxy, &origin);
    proxy.reload(&policy("resolve: parent, bypass: [other.example.test]"));
    unguarded.assert_echoes("still open");

    proxy.reload(&policy("resolve: local"));
    unguarded.assert_closed();
    proxy.record(json!({"event": "close", "reason": "PARENT_FAILED"}));
    live_tunnel(&proxy, &origin);
    assert_eq!(parent.asked(), [OK, FAR].map(|host| format!("CONNECT {}", origin.authority(host))));
}
