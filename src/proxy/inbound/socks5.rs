//! SOCKS5, with a run's id and token as the user and the password.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use super::tunnel::{self, Next};
use crate::net::Link;
use crate::proxy::pipeline::{self, Caller, Claim, Client};
use crate::store::Credentials;
use crate::wire::Reason;
use crate::wire::http::Method;
use crate::wire::socks5::{self, Command, Greeting, Login, Malformed, Parsed};

/// The whole negotiation must be over by the `deadline`.
pub(super) async fn serve(client: &Client, link: &mut Link, deadline: Instant) -> Next {
    let mut negotiation = Negotiation { client, link, deadline };
    let refusal = match negotiation.run().await {
        Ok(next) => return next,
        Err(refusal) => refusal,
    };
    tunnel::say(client, link, &refusal).await.map_or(Next::Close, |()| Next::Linger)
}

struct Negotiation<'a> {
    client: &'a Client,
    link: &'a mut Link,
    deadline: Instant,
}

impl Negotiation<'_> {
    /// An error is on record already, and is what the client is to be told.
    async fn run(&mut self) -> Result<Next, Vec<u8>> {
        let claim = self.log_in().await?;
        let command = match self.read(Command::parse).await {
            Ok(command) => command,
            Err(reason) => return Err(socks5::failure(self.reject(claim, None, reason).await).into()),
        };
        let method = match command {
            Command::Connect(Ok(target)) => {
                let target = self.client.proxy.behind_stand_in(target);
                let caller = Caller { client: self.client, claim, method: Some(Method::CONNECT) };
                let opened = tunnel::open(caller, &target, self.link, &socks5::SUCCEEDED).await;
                return opened.map_err(|denial| socks5::failure(denial.reason).into());
            }
            Command::Connect(Err(_)) => {
                return Err(socks5::failure(
                    self.reject(claim, Some(Method::CONNECT), Reason::HostInvalid).await,
                )
                .into());
            }
            Command::Bind => Method::BIND,
            Command::Udp => Method::UDP,
        };
        self.reject(claim, Some(method), Reason::ProtocolNotAllowed).await;
        Err(socks5::COMMAND_REFUSED.into())
    }

    async fn log_in(&mut self) -> Result<Claim, Vec<u8>> {
        let login = match self.read(Greeting::parse).await {
            // A token says more than an address does, so it is asked for whenever it is on offer.
            Ok(Greeting { password: true, .. }) => {
                self.say(&socks5::SEND_LOGIN).await?;
                self.read(Login::parse).await
            }
            Ok(Greeting { none: true, .. }) => {
                return self.say(&socks5::NO_LOGIN).await.map(|()| Claim::Nothing);
            }
            greeting => {
                self.reject(Claim::Unread, None, greeting.err().unwrap_or(Reason::RequestInvalid)).await;
                return Err(socks5::NO_METHOD.into());
            }
        };
        let (claim, fault) = match login {
            // Java sends the name of its user and no password when it has no login.
            Ok(Login { password, .. }) if password.is_empty() => (Claim::Nothing, None),
            Ok(Login { user, password }) => {
                let credentials = Credentials::new(&String::from_utf8_lossy(&user), &password);
                let known =
                    self.client.proxy.runs.identify(Some(&credentials), self.client.connection.peer.ip());
                (Claim::Token(credentials), known.err())
            }
            Err(reason) => (Claim::Unread, Some(reason)),
        };
        if let Some(reason) = fault {
            self.reject(claim, None, reason).await;
            return Err(socks5::LOGIN_REFUSED.into());
        }
        self.say(&socks5::LOGIN_ACCEPTED).await.map(|()| claim)
    }

    async fn read<T>(&mut self, parse: fn(&[u8]) -> Parsed<T>) -> Result<T, Reason> {
        let mut from = self.link.split().0;
        let message = async {
            loop {
                if let Some((message, len)) =
                    parse(from.unread()).map_err(|Malformed| Reason::RequestInvalid)?
                {
                    from.consume(len);
                    return Ok(message);
                }
                if !timeout_at(self.deadline, from.fill()).await.map_err(|_| Reason::ClientTimeout)?? {
                    return Err(Reason::RequestInvalid);
                }
            }
        };
        self.client.switch().unless_cut(pin!(message)).await
    }

    /// A client that cannot be reached is told nothing more.
    async fn say(&mut self, bytes: &[u8]) -> Result<(), Vec<u8>> {
        tunnel::say(self.client, self.link, bytes).await.map_err(|_| Vec::new())
    }

    async fn reject(&self, claim: Claim, method: Option<Method>, reason: Reason) -> Reason {
        Box::pin(pipeline::reject(Caller { client: self.client, claim, method }, None, reason.into()))
            .await
            .reason
    }
}
