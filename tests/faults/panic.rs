//! A panic in one connection. No input is known to cause one, so this test brings a faulty inbound
//! protocol of its own to a proxy in its own process.

use outgate::audit::Why;
use outgate::config::{self, Sources};
use outgate::net::Link;
use outgate::proxy::pipeline::{Caller, Claim, Client, Tunnel};
use outgate::server::{PolicyFiles, Service};
use outgate::wire::Target;

use crate::support::*;

const HOST: &str = "echo.example.test";

#[test]
fn a_panic_ends_only_its_connection_with_a_close_record() {
    const PANICS: usize = 5;
    let (origin, dns, folder) = (Origin::echo(), Dns::start(), tempfile::tempdir().unwrap());
    dns.set(HOST, &["127.0.0.1"]);
    // There are more panics than slots, so a slot that a panic kept would show.
    let policy = format!(
        "listen: 127.0.0.1:0\nlog: {{dir: log}}\ndns: {{servers: ['{}']}}\n\
         environments: {{default: {{exceptions: [{}], limits: {{connections: 4}}}}}}",
        dns.address(),
        exception(HOST, &origin),
    );
    let sources =
        Sources { config: Some(write(folder.path().join("policy.yaml"), policy)), ..Sources::default() };
    let (config, files) = (config::load(&sources).unwrap(), PolicyFiles::new(sources, Vec::new()));
    let service =
        Service { config, run: None, files, watch: false, trust_dir: None, activated: Default::default() };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(service.start()).unwrap().0;
    let (hello, authority) = (Hello::new(HOST).bytes(), origin.authority(HOST));
    let mut bystander = Conn::open(server.controller.listeners()[0].address);
    bystander.connect(&authority, "").assert_status(200);
    bystander.assert_echoes(&hello);

    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    for _ in 0..PANICS {
        let mut doomed = Conn::open(listener.local_addr().unwrap());
        doomed.send(&hello);
        let (stream, peer) = runtime.block_on(listener.accept()).unwrap();
        let client =
            Client::accept(&server.controller.proxy, peer, server.controller.listeners().remove(0)).unwrap();
        let target = Target::parse(&authority, None).unwrap();
        let task = runtime.spawn(async move {
            let (request, mut link) =
                (Caller { client: &client, claim: Claim::Nothing, method: None }, Link::accepted(stream));
            let _opened = Tunnel::new(&mut link, b"").open(request, target).await.unwrap();
            panic!("a fault in a protocol");
        });
        assert!(runtime.block_on(task).unwrap_err().is_panic());
        doomed.assert_closed();
        bystander.assert_echoes("still here");
    }
    drop(bystander);
    runtime.block_on(server.stop(Why::Shutdown)).unwrap();

    let log = folder.path().join("log");
    assert_eq!(log::records(&log, &json!({"event": "close", "reason": "INTERNAL_ERROR"})).len(), PANICS);
    outgate().args(["log", "verify"]).arg(&log).run().success();
}
