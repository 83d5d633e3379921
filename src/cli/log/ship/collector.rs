//! An OTLP/HTTP endpoint for logs.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, Method};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::cli::Failure;
use crate::net::{Service, ServiceError, Trust};
use crate::wire::text::printable;

const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const ROUTE: &str = "/v1/logs";
const CALL_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 64 << 10;

pub struct Collector {
    service: Service,
    fields: HeaderMap,
    runtime: Runtime,
    /// How often a request is sent before the command gives up.
    tries: usize,
}

/// What the collector has made of a request that reached it.
pub enum Answer {
    Taken,
    /// It has dropped so many of the records. The protocol forbids sending the request again.
    Dropped(usize, String),
    /// It has taken nothing, because of something in the request.
    Refused(String),
}

enum Problem {
    /// The failure may pass. The duration is how long the collector asked to be left alone.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Collector {
    pub fn new(url: &str, trust: Trust, tries: usize) -> Result<Self, Failure> {
        let service = Service::new(url, trust)
            .map_err(|problem| Failure::usage(format_args!("--otlp: the URL {problem}")))?;
        let field = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let value = HeaderValue::from_bytes(&Vec::from_iter(percent_decode_str(value.trim()))).ok()?;
            Some((HeaderName::try_from(name.trim()).ok()?, value))
        };
        let pairs = std::env::var(HEADERS).unwrap_or_default();
        let fields =
            pairs.split(',').filter(|pair| !pair.trim().is_empty()).map(field).collect::<Option<_>>();
        let fields = fields
            .ok_or_else(|| Failure::usage(format_args!("{HEADERS} must read NAME=VALUE,NAME=VALUE")))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { service, fields, runtime, tries })
    }

    pub fn name(&self) -> String {
        self.service.to_string()
    }

    pub fn send(&self, request: &str) -> Result<Answer, String> {
        let mut pause = FIRST_PAUSE;
        let mut left = self.tries;
        loop {
            left -= 1;
            let posted =
                self.runtime.block_on(async { tokio::time::timeout(CALL_TIME, self.post(request)).await? });
            match posted.unwrap_or_else(|error| Err(Problem::Passing(error.to_string(), None))) {
                Ok(answer) => return Ok(answer),
                Err(Problem::Passing(why, asked)) if left > 0 => {
                    tracing::warn!("{}: {why}; trying again", self.service);
                    std::thread::sleep(asked.unwrap_or(pause).min(LONGEST_PAUSE));
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Err(Problem::Passing(why, _) | Problem::Lasting(why)) => {
                    return Err(format!("{}: {why}", self.service));
                }
            }
        }
    }

    async fn post(&self, body: &str) -> Result<Result<Answer, Problem>, ServiceError> {
        let mut request =
            self.service.request(Method::POST, if self.service.path().ends_with(ROUTE) { "" } else { ROUTE });
        if let Some(fields) = request.headers_mut() {
            fields.extend(self.fields.clone());
        }
        let (head, reply) = self
            .service
            .send(request.header(CONTENT_TYPE, "application/json"), body.to_owned())
            .await?
            .into_parts();
        let reply: Value =
            serde_json::from_slice(&Limited::new(reply, MAX_REPLY).collect().await?.to_bytes())
                .unwrap_or_default();
        let why = format!(
            "it answered {} {}",
            head.status,
            printable(reply["message"].as_str().unwrap_or_default())
        );
        Ok(match head.status.as_u16() {
            200..300 => {
                let partial = &reply["partialSuccess"];
                let why = printable(partial["errorMessage"].as_str().unwrap_or("it gave no reason"));
                match partial["rejectedLogRecords"].to_string().trim_matches('"').parse() {
                    Ok(dropped @ 1..) => Ok(Answer::Dropped(dropped, why.into())),
                    _ => Ok(Answer::Taken),
                }
            }
            400 | 413 => Ok(Answer::Refused(why.trim_end().into())),
            429 | 502..=504 => {
                let asked = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Err(Problem::Passing(why.trim_end().into(), asked.map(Duration::from_secs)))
            }
            _ => Err(Problem::Lasting(why.trim_end().into())),
        })
    }
}
