//! The console's routes, and who may use each.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::access::{self, Logins, Refusal, Viewer};
use super::parts::Parts;
use crate::audit::sha256_hex;
use crate::config::console::{ConsoleSettings, Role};
use crate::control::{Controller, ErrorKind};
use crate::report::html::STYLE;
use crate::server::api::Api;
use crate::server::http::{Response, json, problem, read_body, respond};
use crate::wire::RunId;

const PAGE: &str = include_str!("../../../templates/console/page.html");
const SCRIPT: &str = include_str!("../../../templates/console/console.js");
const OWN_STYLE: &str = include_str!("../../../templates/console/console.css");
const HTML: &str = "text/html; charset=utf-8";
const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];
const NO_SUCH_ROUTE: Refusal = (StatusCode::NOT_FOUND, "no such route");

pub(super) struct Site {
    pub settings: ConsoleSettings,
    pub logins: Option<Arc<Logins>>,
    pub next_link: Option<Box<dyn Fn() -> String + Send + Sync>>,
    pub parts: Parts,
    /// This is `None` if the console shows stored logs, with no proxy behind them.
    pub api: Option<Arc<Api>>,
}

impl Site {
    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let mut response = self.route(request).await.unwrap_or_else(|(status, why)| problem(status, why));
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        for (name, value) in PROTECTIONS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let uri = request.uri().clone();
        let reads = request.method() == Method::GET;
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let file = match segments[..] {
            [""] | ["runs", _] | ["refusals" | "questions"] => Some((HTML, PAGE)),
            ["console.js"] => Some(("text/javascript; charset=utf-8", SCRIPT)),
            ["console.css"] => Some(("text/css; charset=utf-8", OWN_STYLE)),
            ["report.css"] => Some(("text/css; charset=utf-8", STYLE)),
            _ => None,
        };
        let file = file.filter(|_| reads);
        access::check_site(request.headers(), self.settings.is_local(), file.is_some())?;
        if let Some((media_type, text)) = file {
            return Ok(respond(StatusCode::OK, media_type, text));
        }
        if segments == ["login"] && request.method() == Method::POST {
            return self.log_in(request.into_body()).await;
        }

        let viewer = self.identify(&request)?;
        if !reads && viewer.role != Role::Operator {
            return Err(self.refuse_auditor(&viewer).await);
        }
        let controller = self.controller();
        let query = uri.query().unwrap_or_default();
        let run = |id: &str| id.parse::<RunId>().or(Err((StatusCode::NOT_FOUND, "that is no run's id")));
        let part = match segments[..] {
            // A link logs in as the user who runs outgate, so no token can be traded for one.
            ["v1", "console-link"] => return Err(NO_SUCH_ROUTE),
            ["v1", ..] => {
                let api = self
                    .api
                    .clone()
                    .ok_or((StatusCode::NOT_FOUND, "this console shows logs, and controls no proxy"))?;
                return Ok(api.answer(viewer.name, request).await);
            }
            _ if !reads => return Err(NO_SUCH_ROUTE),
            ["exports", id, format] => return self.parts.export(run(id)?, format).await,
            ["parts", "session"] => self.parts.session(controller, &viewer).await,
            ["parts", "runs"] => self.parts.runs(query).await,
            ["parts", "refusals"] => self.parts.refusals(query).await,
            ["parts", "questions"] => self.parts.questions(controller, &viewer).await,
            ["parts", "runs", id, "state"] => self.parts.state(controller, &viewer, run(id)?).await,
            ["parts", "runs", id, "decisions"] => self.parts.decisions(run(id)?).await,
            ["parts", "runs", id, "report"] => self.parts.report(run(id)?).await,
            _ => return Err(NO_SUCH_ROUTE),
        };
        Ok(part.map_or_else(
            |error| problem(StatusCode::UNPROCESSABLE_ENTITY, error),
            |html| unless_known(&request, html),
        ))
    }

    fn controller(&self) -> Option<&Controller> {
        self.api.as_ref().map(|api| &*api.reloader.controller)
    }

    /// Checks the token against the policy in force, so that a reload changes the tokens at once.
    fn identify(&self, request: &Request<Incoming>) -> Result<Viewer, Refusal> {
        let snapshot = self.controller().map(|controller| controller.proxy.snapshot());
        let settings = snapshot.as_ref().and_then(|snapshot| snapshot.config.console.as_ref());
        access::identify(
            request.headers(),
            &settings.unwrap_or(&self.settings).tokens,
            self.logins.as_deref(),
        )
    }

    async fn refuse_auditor(&self, viewer: &Viewer) -> Refusal {
        const WHY: &str = "an auditor's token may only read";
        if let Some(controller) = self.controller() {
            controller.refuse("console", ErrorKind::Invalid.because(WHY), &viewer.name).await;
        }
        (StatusCode::FORBIDDEN, WHY)
    }

    async fn log_in(&self, body: Incoming) -> Result<Response, Refusal> {
        #[derive(Deserialize)]
        struct Login {
            code: String,
        }
        let login = serde_json::from_slice::<Login>(&read_body(body).await?).ok();
        let token = login.zip(self.logins.as_ref()).and_then(|(login, logins)| logins.redeem(&login.code));
        let token = token
            .ok_or((StatusCode::UNAUTHORIZED, "this link has been used, or is from an earlier start"))?;
        if let Some(link) = &self.next_link {
            tracing::info!("for another browser: {}", link());
        }
        Ok(json(StatusCode::OK, &json!({"token": token.reveal()})))
    }
}

/// A part that the page has already is not sent again.
fn unless_known(request: &Request<Incoming>, html: hyper::body::Bytes) -> Response {
    let tag =
        HeaderValue::try_from(format!("\"{:.32}\"", sha256_hex(&html))).expect("hex digits fit a field");
    let mut response = match request.headers().get(header::IF_NONE_MATCH) == Some(&tag) {
        true => respond(StatusCode::NOT_MODIFIED, HTML, ""),
        false => respond(StatusCode::OK, HTML, html),
    };
    response.headers_mut().insert(header::ETAG, tag);
    response
}
