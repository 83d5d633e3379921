//! Sizes, times, dates and addresses: what is read, and what is not guessed.

use crate::*;

#[test]
fn a_size_is_exact_or_refused() {
    let upload = |size| environment(&format!("allow: [], limits: {{upload: '{size}'}}"));
    for (size, expected) in [
        ("0", "0B"),
        ("4096", "4KiB"),
        ("50 MiB", "50MiB"),
        ("50mib", "50MiB"),
        ("50Mi", "50MiB"),
        ("50MB", "50MB"),
        ("1KB", "1kB"),
        ("1.5GiB", "1536MiB"),
        ("0.125MiB", "128KiB"),
    ] {
        assert_eq!(upload(size).exposure()["limits"]["upload"], expected, "{size}");
    }
    for (size, fix) in [
        ("50M", "write 50MB or 50MiB"),
        ("1,500MB", "thousands or decimals"),
        ("1.500GB", "thousands or decimals"),
        ("50Mb", "bits"),
        ("1.5", "not a size"),
        ("-1", "not a size"),
        ("1e6", "not a size"),
        ("unlimited", "not a size"),
        ("99999999999TiB", "too large"),
    ] {
        upload(size).check().exits(2).says("policy.yaml:1: upload: ").says(fix);
    }
}

#[test]
fn a_length_of_time_needs_a_unit() {
    let idle = |time| environment(&format!("allow: [], limits: {{idle: {time}}}"));
    for (time, expected) in [("90s", "1m 30s"), ("30M", "30m"), ("2 hours", "2h"), ("1h30m", "1h 30m")] {
        assert_eq!(idle(time).exposure()["limits"]["idle"], expected);
    }
    for (time, fix) in [("30", "write 30s, 30m or 30h"), ("0s", "at once"), ("1:30", "30s"), ("9y", "a year")]
    {
        idle(time).check().exits(2).says(fix);
    }
}

#[test]
fn a_date_means_the_end_of_its_day_and_no_order_is_guessed() {
    let expires = |date| {
        environment(&format!("exceptions: [{{host: a.test, owner: me, reason: why, expires: {date}}}]"))
    };
    for (date, expected) in [
        ("2127-01-31", "2127-02-01T00:00:00Z"),
        ("'2127-12-31'", "2128-01-01T00:00:00Z"),
        ("2127-01-31T18:00:00+01:00", "2127-01-31T17:00:00Z"),
        ("2127-01-31 18:00:00Z", "2127-01-31T18:00:00Z"),
        ("2127-01-31T1800Z", "2127-01-31T18:00:00Z"),
        ("2127/01/31", "2127-02-01T00:00:00Z"),
        ("2127.2.1", "2127-02-02T00:00:00Z"),
        ("31 Jan 2127", "2127-02-01T00:00:00Z"),
        ("1-SEPT-2127", "2127-09-02T00:00:00Z"),
        ("'August 2nd, 2127'", "2127-08-03T00:00:00Z"),
        ("31.01.2127", "2127-02-01T00:00:00Z"),
        ("1/31/2127", "2127-02-01T00:00:00Z"),
        ("05/05/2127", "2127-05-06T00:00:00Z"),
    ] {
        assert_eq!(expires(date).exposure()["exceptions"][0]["expires"], expected);
    }
    for (date, fix) in [
        ("01/02/2127", "not year-month-day"),
        ("01-02-2127", "not year-month-day"),
        ("21270131", "not year-month-day"),
        ("never", "not year-month-day"),
        ("31 Jan 27", "not year-month-day"),
        ("27/01/31", "not year-month-day"),
        ("Jan 2127", "not year-month-day"),
        ("1 Ju 2127", "not year-month-day"),
        ("2127-02-30", "not a day"),
        ("2127/31/01", "not a day"),
        ("13/13/2127", "not a day"),
        ("2127-01-31T18:00:00", "with its zone"),
        ("9999-12-31", "too far off"),
    ] {
        expires(date).check().exits(2).says(fix);
    }
}

#[test]
fn a_range_has_one_reading() {
    let clients = |range| environment(&format!("allow: [], clients: '{range}'"));
    for (range, expected) in
        [("10.0.0.7", "10.0.0.7/32"), ("FD00::/8", "fd00::/8"), ("::ffff:10.0.0.0/104", "10.0.0.0/8")]
    {
        assert_eq!(clients(range).exposure()["clients"], json!([expected]));
    }
    clients("10.89.77.2/24").check().exits(2).says("write 10.89.77.2 or 10.89.77.0/24");
    for range in ["010.0.0.0/8", "10.0.0.0/33", "10.0.0.0/255.0.0.0", "10.0.0.*", "sandbox.test"] {
        clients(range).check().exits(2).says("not an address or a range");
    }
}

#[test]
fn other_values_name_their_fix() {
    for (key, fix) in [
        ("listen: 8888", "127.0.0.1:8888 for this machine alone"),
        ("listen: 10.0.0.2", "has no port"),
        ("listen: []", "nothing would listen"),
        ("metrics: 127.0.0.1:8888", "already taken"),
        ("advertise: http://10.0.0.2:8888", "without `http://`"),
        ("control: ~/control.sock", "write the path in full"),
        ("log: {sync: maybe}", "neither true nor false"),
        ("log: {segment: 10}", "too small"),
        ("log: /var/log/outgate", "takes keys and values"),
        ("dns: {servers: []}", "resolv.conf"),
        ("dns: {servers: [dns.example.test]}", "by address"),
        ("dns: {servers: ['tls://192.0.2.1']}", "tls://192.0.2.1#NAME"),
        ("dns: {hosts: {'*.a.test': 10.0.0.1}}", "one exact name"),
        ("dns: {hosts: {a.test: []}}", "has no address"),
    ] {
        let policy = Folder::with_policy(&format!("environments: {{a: {{allow: []}}}}\n{key}"));
        policy.check().exits(2).says("policy.yaml:2: ").says(fix);
    }
    for keys in
        ["ports: [0443]", "ports: [65536]", "ports: 80-443", "limits: {connections: 0}", "mode: audit"]
    {
        environment(keys).check().exits(2).says("write");
    }
    environment("allow: [{host: 'a.test:22', ports: [443]}]").check().exits(2).says("in one place");
}
