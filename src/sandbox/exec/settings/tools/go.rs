//! Go.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::properties::Properties;
use crate::sandbox::exec::settings::rules::Rules;

/// Other programs' variables begin with `GO` too, so only these are carried.
const TEXTS: &str = "GOSUMDB GONOSUMDB GOPRIVATE GONOPROXY GOINSECURE GOVCS GOTOOLCHAIN GO111MODULE GOEXPERIMENT \
    GOFIPS140 GODEBUG GOOS GOARCH GOAMD64 GOARM GOARM64 CGO_ENABLED";

const RULES: Rules = Rules {
    texts: TEXTS,
    sources: "GOPROXY",
    flags: "GOFLAGS CGO_*FLAGS* CC CXX AR PKG_CONFIG",
    logins: "GOAUTH",
    dropped: "GOPATH GOBIN GOROOT GOCACHE GOCACHEPROG GOMODCACHE GOTMPDIR GOWORK",
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    // `GOENV=off` names no file, which is what it means.
    let moved =
        user.path_in("GOENV").map(|path| if path.as_os_str() == "off" { "/dev/null".into() } else { path });
    carrier.files::<Properties>(&RULES, &Role::moved(moved, [user.in_config("go/env")]), ".config/go/env");
    carrier.named_variables(&RULES, TEXTS);
    carrier.named_variables(&RULES, "GOPROXY GOFLAGS");
}
