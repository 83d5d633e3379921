//! What real verifiers make of outgate's certificates.

use crate::job::Job;
use crate::support::*;

const HOST: &str = "api.example.test";
/// npm stands for Node, whose own `fetch` ignores the proxy variables in many versions.
const NPM_FLAGS: &str = "--cache npm-cache --no-update-notifier --fetch-retries 0";

#[test]
#[ignore = "lab"]
fn curl_python_and_node_pick_up_the_bundle() {
    lab::run(&["curl", "/usr/bin/python3", "npm"], |lab| {
        let origin = lab.https(HOST, |_| Response::ok("{}"));
        Job::new(lab, &[&format!("host: {HOST}")])
            .run(&format!(
                r#"
                curl -fsS https://{HOST}/curl
                /usr/bin/python3 -c 'import urllib.request as web; web.urlopen("https://{HOST}/python")'
                npm ping --registry https://{HOST}/node/ {NPM_FLAGS}
                "#
            ))
            .success();
        let targets: Vec<_> =
            origin.requests().into_iter().map(|request| request.path().to_owned()).collect();
        assert_eq!(targets, ["/curl", "/python", "/node/-/ping"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_client_with_roots_of_its_own_leaves_a_record_that_says_so() {
    lab::run(&["curl", "npm"], |lab| {
        let origin = lab.https(HOST, |_| Response::ok("hello"));
        let job = Job::new(lab, &[&format!("host: {HOST}")]);
        job.write("pinned.pem", lab.ca.pem());
        job.run(&format!("curl -sS --cacert pinned.pem https://{HOST}/")).exits(60);
        job.assert_logged(json!({"event": "close", "host": HOST, "reason": "CLIENT_TLS_FAILED"}));

        // Node finishes the handshake first, and then hangs up without an alert.
        let unaware = format!(
            "env -u NODE_EXTRA_CA_CERTS -u npm_config_cafile npm ping --registry https://{HOST}/ {NPM_FLAGS}"
        );
        job.exec(&["--run", "node"], &unaware).run().failure().says("UNABLE_TO_VERIFY_LEAF_SIGNATURE");
        job.assert_logged(json!({"run": "node", "event": "close", "reason": "CLIENT_TLS_FAILED"}));
        assert!(origin.requests().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn strict_verifiers_accept_a_leaf() {
    lab::run(&["openssl", "keytool", "java"], |lab| {
        let long = format!("{}.{}.example.test", "a".repeat(60), "b".repeat(60));
        let origins = [HOST, &long].map(|host| lab.https(host, |_| Response::ok("hello")));
        let policy =
            "tls: {ca: ca, trust: [lab-ca.pem]}\nenvironments: {a: {inspect: [{host: '*.example.test'}]}}";
        let proxy = lab.proxy(policy).start();
        let (address, ca) = (proxy.address(), proxy.path("ca/ca.pem").display().to_string());
        for (host, version) in [(HOST, "-tls1_2"), (&long, "-tls1_3")] {
            lab.sh(&format!(
                "openssl s_client -proxy {address} -connect {host}:443 {version} -alpn h2,http/1.1 -CAfile {ca} \
                    -x509_strict -auth_level 3 -purpose sslserver -verify_hostname {host} -verify_return_error > shown
                cat shown; ! openssl x509 -in shown -noout -checkend 90000"
            ))
            .success()
            .says("Verification: OK")
            .says("ALPN protocol: http/1.1");
        }

        // The steps that the docs give for Java.
        let fetch = format!(
            "System.out.write(new java.net.URI(\"https://{HOST}/\").toURL().openStream().readAllBytes());"
        );
        lab.write(
            "Get.java",
            format!("class Get {{ public static void main(String[] a) throws Exception {{ {fetch} }} }}"),
        );
        lab.sh(&format!(
            "keytool -importcert -noprompt -alias outgate -file {ca} -keystore trust.p12 -storepass changeit
            java -Djavax.net.ssl.trustStore=trust.p12 -Djavax.net.ssl.trustStorePassword=changeit \
                -Dhttps.proxyHost={} -Dhttps.proxyPort={} Get.java",
            address.ip(),
            address.port()
        ))
        .success()
        .says("hello");
        assert_eq!(origins[0].requests().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn a_ca_that_openssl_made_serves_too() {
    lab::run(&["openssl", "curl"], |lab| {
        let _origin = lab.https(HOST, |_| Response::ok("hello"));
        let setup = lab.proxy(&format!(
            "tls: {{ca: ca, trust: [lab-ca.pem]}}\nenvironments: {{a: {{inspect: [{{host: {HOST}}}]}}}}"
        ));
        let folder = setup.dir().join("ca").display().to_string();
        lab.sh(&format!(
            "mkdir {folder}; cd {folder}
            openssl req -x509 -newkey rsa:2048 -noenc -keyout ca.key -out ca.pem -subj '/C=SE/O=Example/CN=Example CA'"
        ))
        .success();
        let proxy = setup.start();
        lab.sh(&format!("curl -sS -x {} --cacert {folder}/ca.pem https://{HOST}/", proxy.url()))
            .success()
            .says("hello");
    });
}
