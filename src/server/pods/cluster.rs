//! The three things that outgate asks of a cluster's API: whose a token is, which pods run, and which end.

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::config::{KubernetesSettings, text};
use crate::control::Pod;
use crate::net::{Service, ServiceError, Trust};
use crate::wire::RunId;
use crate::wire::text::printable;

const CALL_TIME: Duration = Duration::from_secs(20);
/// After this the pods are listed again, which also finds any end that was missed.
const WATCH_TIME: Duration = Duration::from_mins(1);
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(in crate::server) struct Cluster {
    api: Service,
    /// The file is read for each call, since the kubelet renews the token.
    token: PathBuf,
    audience: String,
}

/// The pods of one service account that have not ended, by their runs.
pub(super) struct Running {
    pub runs: HashSet<RunId>,
    version: String,
}

/// A stream of changes, a line each.
pub(super) struct Watch {
    body: Incoming,
    unread: Vec<u8>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    items: Option<Vec<Object>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

impl Cluster {
    pub fn new(
        KubernetesSettings { api, ca, token, audience, .. }: &KubernetesSettings,
    ) -> Result<Self, String> {
        let of_pod = || {
            let [host, port] =
                ["HOST", "PORT"].map(|name| env::var(format!("KUBERNETES_SERVICE_{name}")).ok());
            host.zip(port).map(|(host, port)| {
                if host.contains(':') {
                    format!("https://[{host}]:{port}")
                } else {
                    format!("https://{host}:{port}")
                }
            })
        };
        let url = api
            .clone()
            .or_else(of_pod)
            .ok_or("outgate is not in a pod; name the API server in `kubernetes.api`")?;
        let trust =
            Trust::load(std::slice::from_ref(ca)).map_err(|error| format!("kubernetes.ca: {error}"))?;
        let api = Service::new(&url, trust).map_err(|problem| format!("`kubernetes.api` {problem}"))?;
        if !api.is_private() {
            return Err("`kubernetes.api` must be https://, since tokens are sent there".into());
        }
        text::read_utf8(token).map_err(|error| format!("kubernetes.token: {}: {error}", token.display()))?;
        Ok(Self { api, token: token.clone(), audience: audience.clone() })
    }

    /// The pod that a token is bound to, if the token is valid and meant for outgate.
    pub(super) async fn review(&self, token: &str) -> Result<Option<Pod>, ServiceError> {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": [self.audience]},
        });
        let path = "/apis/authentication.k8s.io/v1/tokenreviews";
        let review: Value = self.fetch(Method::POST, path, "application/json", review.to_string()).await?;
        Ok(pod_of(&review["status"], &self.audience))
    }

    /// Gives the addresses of a pod's node, if the pod still runs. Its token cannot show that, since it stays valid
    /// until the pod is deleted.
    pub(super) async fn node_of(&self, pod: &Pod) -> Result<Option<Vec<IpAddr>>, ServiceError> {
        let path = pods_of(&pod.account(), &format!(",metadata.name={}", pod.name));
        let list: Value = self.fetch(Method::GET, &path, "application/json", String::new()).await?;
        let is_it =
            |item: &&Value| item["metadata"]["uid"].as_str().and_then(Pod::run_id).as_ref() == Some(&pod.run);
        Ok(list["items"].as_array().into_iter().flatten().find(is_it).map(|item| {
            let status = &item["status"];
            let of_each_family = status["hostIPs"].as_array().into_iter().flatten().map(|each| &each["ip"]);
            let addresses =
                of_each_family.chain([&status["hostIP"]]).filter_map(|ip| ip.as_str()?.parse().ok());
            Vec::from_iter(BTreeSet::from_iter(addresses))
        }))
    }

    pub(super) async fn running(&self, account: &str) -> Result<Running, ServiceError> {
        let list: Object =
            self.fetch(Method::GET, &pods_of(account, ""), METADATA_LIST, String::new()).await?;
        let runs = list.items.iter().flatten().filter_map(|pod| Pod::run_id(&pod.metadata.uid)).collect();
        Ok(Running { runs, version: list.metadata.resource_version })
    }

    pub(super) async fn watch(&self, account: &str, since: &Running) -> Result<Watch, ServiceError> {
        let pods = pods_of(account, "");
        let seconds = WATCH_TIME.as_secs();
        let path = format!("{pods}&watch=1&timeoutSeconds={seconds}&resourceVersion={}", since.version);
        let body = timeout(CALL_TIME, self.call(Method::GET, &path, METADATA, String::new())).await??;
        Ok(Watch { body, unread: Vec::new() })
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: String,
    ) -> Result<T, ServiceError> {
        let fetch =
            async { Ok::<_, ServiceError>(self.call(method, path, accept, body).await?.collect().await?) };
        Ok(serde_json::from_slice(&timeout(CALL_TIME, fetch).await??.to_bytes())?)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: String,
    ) -> Result<Incoming, ServiceError> {
        let bearer = format!("Bearer {}", text::read_utf8(&self.token)?.trim());
        let request = self.api.request(method, path).header(AUTHORIZATION, bearer).header(ACCEPT, accept);
        let (head, body) =
            self.api.send(request.header(CONTENT_TYPE, "application/json"), body).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status: Value = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        Err(format!("{}: {}", head.status, printable(status["message"].as_str().unwrap_or_default())).into())
    }
}

impl Watch {
    /// Gives the runs of the next pods that have ended, or `None` once the watch is over.
    pub async fn next_ended(&mut self) -> Result<Option<Vec<RunId>>, ServiceError> {
        let Some(frame) = timeout(WATCH_TIME + CALL_TIME, self.body.frame()).await? else { return Ok(None) };
        self.unread.extend(frame?.into_data().unwrap_or_default());
        let whole = memchr::memrchr(b'\n', &self.unread).map_or(0, |end| end + 1);
        let events = serde_json::Deserializer::from_slice(&self.unread[..whole]).into_iter::<Value>();
        // A pod that finishes leaves the selection, and so is reported as deleted too.
        let ended = events.flatten().filter(|event| event["type"] == "DELETED");
        let ended =
            ended.filter_map(|event| Pod::run_id(event["object"]["metadata"]["uid"].as_str()?)).collect();
        self.unread.drain(..whole);
        Ok(Some(ended))
    }
}

fn pods_of(account: &str, more: &str) -> String {
    let (namespace, name) = account.split_once('/').unwrap_or_default();
    let selector =
        format!("spec.serviceAccountName={name},status.phase!=Succeeded,status.phase!=Failed{more}");
    let [namespace, selector] = [namespace, &selector]
        .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
    format!("/api/v1/namespaces/{namespace}/pods?fieldSelector={selector}")
}

/// Reads the pod from a token review. The review must name outgate's audience: an authenticator that knows
/// nothing of audiences leaves them out, and would accept a token meant for another service.
fn pod_of(status: &Value, audience: &str) -> Option<Pod> {
    let is_for_outgate = status["audiences"].as_array()?.iter().any(|each| each == audience);
    let user = Some(&status["user"]).filter(|_| status["authenticated"] == true && is_for_outgate)?;
    let (namespace, account) =
        user["username"].as_str()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let extra =
        |name| user["extra"][format!("authentication.kubernetes.io/{name}")][0].as_str().map(str::to_owned);
    Some(Pod {
        run: Pod::run_id(&extra("pod-uid")?)?,
        namespace: namespace.into(),
        service_account: account.into(),
        name: extra("pod-name")?,
        node: extra("node-name"),
        node_addresses: Vec::new(),
    })
}
