//! A session cookie would be a credential in the sandbox's hands.

use async_trait::async_trait;

use super::Filter;
use crate::net::http::Response;
use crate::wire::Reason;
use crate::wire::http::ResponseHead;

pub struct DropCookies;

#[async_trait]
impl Filter for DropCookies {
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        self.interim(&mut response.head);
        Ok(())
    }

    fn interim(&self, head: &mut ResponseHead) {
        head.headers.remove("set-cookie");
    }
}
