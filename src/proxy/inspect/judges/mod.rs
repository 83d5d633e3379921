//! The stages that a request on an inspected host passes, once its head has a ruling.
//!
//! A new judge is a file in this folder, and a line in [`JUDGES`].

mod case;
mod coding;
mod credentials;
mod download;
mod fetch;
mod git;
mod graphql;
mod head;
mod model;
mod packages;
mod preview;
mod tokens;

use case::RequestJudge;
pub use case::{Asker, Fetcher};
pub(super) use case::{Case, Finding};

use crate::policy::Denial;
use crate::wire::Reason;

const JUDGES: &[&dyn RequestJudge] = &[
    &head::Head,
    &model::Model,
    &git::Git,
    &graphql::Graphql,
    &packages::Packages,
    &download::Download,
    &credentials::OwnCredentials,
    &tokens::Tokens,
];

/// A request is allowed only if a judge has found a rule for it, and none has refused it.
pub(super) async fn judge(case: &mut Case<'_, '_>) -> Result<Finding, Denial> {
    for judge in JUDGES {
        judge.judge(case).await?;
    }
    Ok(case.finding.take().ok_or(Reason::InternalError)?)
}
