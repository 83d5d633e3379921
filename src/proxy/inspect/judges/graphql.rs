//! Judging a GraphQL request by the mutations in its body.

use async_trait::async_trait;

use super::case::{Case, Finding, RequestJudge};
use super::preview::{parse_aside, read_json};
use crate::policy::Denial;
use crate::policy::inspect::{GraphqlRules, Ruling};

const MAX_BODY: usize = 4 << 20;
/// A body up to this size is checked in well under a millisecond.
const LIGHT_BODY: usize = 2 << 10;

pub struct Graphql;

#[async_trait]
impl RequestJudge for Graphql {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Ruling::Graphql(rules) = *case.ruling else { return Ok(()) };
        let checked = async {
            let body = read_json(case, MAX_BODY).await?;
            let rules = rules.clone();
            parse_aside(case.asker.account, body, LIGHT_BODY, move |body| rules.check_body(body)).await
        };
        let writes = checked.await.map_err(GraphqlRules::in_own_form)?;
        case.finding = Some(Finding { rule: rules.source.clone(), repository: None, writes });
        Ok(())
    }
}
