//! The listener at which a pod trades its service-account token for a run. It offers nothing else.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use tokio::net::TcpListener;

use super::cluster::Cluster;
use crate::audit::Actor;
use crate::audit::record::Check;
use crate::control::messages::Join;
use crate::control::{Controller, Pod};
use crate::server::http::{self, Response, bearer, json, problem, read_body, refusal};

const MAX_CONNECTIONS: usize = 512;
/// One address may make this many requests. Each costs the cluster a review, and any sandbox can reach this
/// listener.
const REQUESTS_PER_SECOND: u32 = 4;

#[derive(serde::Deserialize)]
struct Proof {
    checks: Vec<Check>,
}

type Refusal = (StatusCode, &'static str);

pub(in crate::server) async fn serve(
    listener: TcpListener,
    cluster: Arc<Cluster>,
    controller: Arc<Controller>,
) {
    http::accept(&listener, MAX_CONNECTIONS, |stream| {
        let cluster = cluster.clone();
        let controller = controller.clone();
        async move {
            let Ok(peer) = stream.peer_addr() else { return };
            let answer = async |request| {
                let answered = answer(&cluster, &controller, peer.ip().to_canonical(), request).await;
                answered.unwrap_or_else(|(status, why)| problem(status, why))
            };
            http::serve_connection(stream, answer).await;
        }
    })
    .await;
}

async fn answer(
    cluster: &Cluster,
    controller: &Arc<Controller>,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (&Method::POST, route @ ("/v1/join" | "/v1/proof")) = (&head.method, head.uri.path()) else {
        return Err((StatusCode::NOT_FOUND, "this listener is for `outgate run join`"));
    };
    if !controller.proxy.clients.account(peer).take_request(REQUESTS_PER_SECOND, Instant::now()) {
        return Err((StatusCode::TOO_MANY_REQUESTS, "this address asks too often"));
    }
    let token = bearer(&head.headers)
        .ok_or((StatusCode::UNAUTHORIZED, "send the pod's token, as `Authorization: Bearer TOKEN`"))?;
    let body = read_body(body).await?;
    let pod = identify(cluster, controller, token).await?;
    let by = Actor::named(&format!("pod {}/{}", pod.namespace, pod.name));
    let malformed = |_| (StatusCode::BAD_REQUEST, "the body is not the JSON that this route takes");
    let controller = controller.clone();
    // The command runs in a task of its own, so that a pod that leaves cannot stop it half way.
    let command = if route == "/v1/join" {
        let request: Join = serde_json::from_slice(&body).map_err(malformed)?;
        tokio::spawn(async move {
            controller.join(&pod, request, &by).await.map(|joined| json(StatusCode::OK, &joined))
        })
    } else {
        let Proof { checks } = serde_json::from_slice(&body).map_err(malformed)?;
        tokio::spawn(async move {
            controller.record_proof(&pod.run, &checks, &by).await.map(|()| json(StatusCode::OK, &()))
        })
    };
    match command.await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(error)) => Ok(refusal(&error)),
        Err(_) => Err((StatusCode::INTERNAL_SERVER_ERROR, "the action crashed, which is a fault in outgate")),
    }
}

async fn identify(cluster: &Cluster, controller: &Controller, token: &str) -> Result<Pod, Refusal> {
    let unavailable = |error| {
        tracing::warn!("a pod cannot join, since the cluster's API failed: {error}");
        (StatusCode::SERVICE_UNAVAILABLE, "outgate cannot ask the cluster's API; its standard error says why")
    };
    let mut pod = cluster.review(token).await.map_err(unavailable)?.ok_or((
        StatusCode::UNAUTHORIZED,
        "the cluster does not accept this token; project one for a pod, with the audience of `kubernetes.audience`",
    ))?;
    // Outgate may have no right to look into the namespace of an account that it does not know. The controller refuses that one.
    let is_listed =
        controller.proxy.snapshot().config.policy.service_accounts().any(|account| *account == pod.account());
    if is_listed {
        let node = cluster.node_of(&pod).await.map_err(unavailable)?;
        pod.node_addresses = node.ok_or((StatusCode::FORBIDDEN, "this pod has ended"))?;
    }
    Ok(pod)
}
