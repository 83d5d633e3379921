//! The closed set of reason codes that the log, the metrics and the replies share.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Declares each code with its status, and then the reasons that refine one of them.
macro_rules! reasons {
    (
        $($variant:ident = $code:literal, $status:literal;)*
        => $($(#[$doc:meta])* $refined:ident $(($detail:ty))? as $general:ident;)*
    ) => {
        /// Why a request was allowed or refused, or why it ended. The manual lists the codes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Reason {
            $($variant,)*
            $($(#[$doc])* $refined $(($detail))?,)*
        }

        impl Reason {
            /// One reason for each code. Reading a code gives one of these.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
            const CODES: &[&str] = &[$($code,)*];
            const STATUSES: &[u16] = &[$($status,)*];

            /// Gives the place of the reason's code in [`ALL`](Self::ALL).
            pub const fn index(self) -> usize {
                enum Index { $($variant,)* }
                match self {
                    $(Self::$variant => Index::$variant as usize,)*
                    $(Self::$refined { .. } => Index::$general as usize,)*
                }
            }

            pub const fn code(self) -> &'static str {
                Self::CODES[self.index()]
            }

            /// The status of the reply, for a client that is still waiting for one.
            pub const fn status(self) -> u16 {
                Self::STATUSES[self.index()]
            }
        }
    };
}

reasons! {
    Allowed = "ALLOWED", 200;
    AllowedByException = "ALLOWED_BY_EXCEPTION", 200;
    AllowedByOpening = "ALLOWED_BY_OPENING", 200;
    AllowedByGrant = "ALLOWED_BY_GRANT", 200;
    ReportOnly = "REPORT_ONLY", 200;
    RequestInvalid = "REQUEST_INVALID", 400;
    HostInvalid = "HOST_INVALID", 400;
    ClientTimeout = "CLIENT_TIMEOUT", 408;
    RequestTooLarge = "REQUEST_TOO_LARGE", 431;
    AuthRequired = "AUTH_REQUIRED", 407;
    AuthFailed = "AUTH_FAILED", 407;
    ClientUnknown = "CLIENT_UNKNOWN", 403;
    ClientBound = "CLIENT_BOUND", 403;
    RunEnded = "RUN_ENDED", 403;
    EnvironmentSuspended = "ENVIRONMENT_SUSPENDED", 403;
    ProofPending = "PROOF_PENDING", 403;
    HostNotAllowed = "HOST_NOT_ALLOWED", 403;
    HostDenied = "HOST_DENIED", 403;
    PortNotAllowed = "PORT_NOT_ALLOWED", 403;
    IpLiteralNotAllowed = "IP_LITERAL_NOT_ALLOWED", 403;
    ExceptionExpired = "EXCEPTION_EXPIRED", 403;
    ApprovalDenied = "APPROVAL_DENIED", 403;
    ApprovalTimeout = "APPROVAL_TIMEOUT", 403;
    AddressMetadata = "ADDRESS_METADATA", 403;
    AddressLoopback = "ADDRESS_LOOPBACK", 403;
    AddressPrivate = "ADDRESS_PRIVATE", 403;
    AddressLinkLocal = "ADDRESS_LINK_LOCAL", 403;
    AddressShared = "ADDRESS_SHARED", 403;
    AddressReserved = "ADDRESS_RESERVED", 403;
    AddressSelf = "ADDRESS_SELF", 403;
    AddressBlocked = "ADDRESS_BLOCKED", 403;
    SniMismatch = "SNI_MISMATCH", 403;
    SniMissing = "SNI_MISSING", 403;
    HostMismatch = "HOST_MISMATCH", 403;
    ProtocolNotAllowed = "PROTOCOL_NOT_ALLOWED", 403;
    RequestNotAllowed = "REQUEST_NOT_ALLOWED", 403;
    BackgroundCall = "BACKGROUND_CALL", 403;
    ForeignCredential = "FOREIGN_CREDENTIAL", 403;
    PackageTooNew = "PACKAGE_TOO_NEW", 403;
    PackageDenied = "PACKAGE_DENIED", 403;
    ResourceLimitExceeded = "RESOURCE_LIMIT_EXCEEDED", 429;
    DnsFailed = "DNS_FAILED", 502;
    UpstreamFailed = "UPSTREAM_FAILED", 502;
    UpstreamTimeout = "UPSTREAM_TIMEOUT", 504;
    UpstreamTlsFailed = "UPSTREAM_TLS_FAILED", 502;
    ParentFailed = "PARENT_FAILED", 502;
    ParentRefused = "PARENT_REFUSED", 502;
    CredentialUnavailable = "CREDENTIAL_UNAVAILABLE", 503;
    LogUnavailable = "LOG_UNAVAILABLE", 503;
    Closed = "CLOSED", 502;
    IdleTimeout = "IDLE_TIMEOUT", 504;
    ClientReset = "CLIENT_RESET", 502;
    UpstreamReset = "UPSTREAM_RESET", 502;
    ClientTlsFailed = "CLIENT_TLS_FAILED", 502;
    Shutdown = "SHUTDOWN", 503;
    InternalError = "INTERNAL_ERROR", 502;
    SandboxUnavailable = "SANDBOX_UNAVAILABLE", 503;
    =>
    OverLimit(Limit) as ResourceLimitExceeded;
    /// The origin's answer was not valid HTTP.
    UpstreamInvalid as UpstreamFailed;
    /// The origin's answer could not be searched for the secret.
    UpstreamUnreadable as UpstreamFailed;
    /// The origin's certificate could not be verified.
    UpstreamUntrusted as UpstreamTlsFailed;
    /// The parent proxy said that it could not reach the origin.
    ParentGaveUp as ParentFailed;
    /// A reload changed whether, or how, the target goes through the parent proxy.
    ParentChanged as ParentFailed;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Deny,
    /// Policy had no objection, but the request could not be served.
    Error,
}

/// Which limit a `RESOURCE_LIMIT_EXCEEDED` is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Connections,
    RequestsPerSecond,
    Log,
    Upload,
    UploadPerHost,
    Download,
    Misses,
    /// The process's own limit on open files.
    Descriptors,
    /// The open questions of one run.
    Questions,
}

impl From<Limit> for Reason {
    fn from(limit: Limit) -> Self {
        Self::OverLimit(limit)
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> Deserialize<'de> for Reason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Reason {
    pub const fn verdict(self) -> Verdict {
        match self.status() {
            ..400 => Verdict::Allow,
            400..500 => Verdict::Deny,
            500.. => Verdict::Error,
        }
    }

    pub const fn limit(self) -> Option<Limit> {
        if let Self::OverLimit(limit) = self { Some(limit) } else { None }
    }

    /// Whether this is one of the address guard's refusals.
    pub fn is_address(self) -> bool {
        self.code().starts_with("ADDRESS_")
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

impl FromStr for Reason {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::CODES.iter().position(|code| code.eq_ignore_ascii_case(text));
        found.map(|index| Self::ALL[index]).ok_or("not a reason code; they look like HOST_NOT_ALLOWED")
    }
}

impl Verdict {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Error => "error",
        }
    }
}

impl Limit {
    /// The key under `limits` in a policy.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::RequestsPerSecond => "requests_per_second",
            Self::Log => "log",
            Self::Upload => "upload",
            Self::UploadPerHost => "upload_per_host",
            Self::Download => "download",
            Self::Misses => "misses",
            Self::Descriptors => "descriptors",
            Self::Questions => "questions",
        }
    }
}
