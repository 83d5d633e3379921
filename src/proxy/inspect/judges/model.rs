//! Holding the body of a request to a strict model API to its shape.

use async_trait::async_trait;

use super::case::{Case, RequestJudge};
use super::preview::{parse_aside, read_json};
use crate::policy::Denial;
use crate::policy::inspect::{ModelBody, Strictly, keep_parameters};

/// The providers take no more.
const MAX_BODY: usize = 32 << 20;
/// A body up to this size is checked in well under a millisecond.
const LIGHT_BODY: usize = 64 << 10;

pub struct Model;

#[async_trait]
impl RequestJudge for Model {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some(Strictly::Model(shape)) = case.strictly else { return Ok(()) };
        case.head.target = keep_parameters(case.sent.target, ModelBody::PARAMETERS);
        let checked = async {
            let body = read_json(case, MAX_BODY).await?;
            let shape = shape.clone();
            parse_aside(case.asker.account, body, LIGHT_BODY, move |body| shape.check(body)).await
        };
        checked.await.map_err(|denial| shape.in_own_form(denial))?;
        Ok(())
    }
}
