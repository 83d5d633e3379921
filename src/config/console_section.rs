//! The `console` key, and the flag that gives its address.

use super::console::{ConsoleSettings, ConsoleTls, NamedToken, token_name};
use super::listeners::Listeners;
use super::loader::{Field, Fields, Loader};
use super::yaml::Value;
use super::{Place, bounds, schema};

impl Loader<'_> {
    pub fn console(&mut self, top: &Fields, listeners: &mut Listeners) -> Option<ConsoleSettings> {
        let short = top.get("console").filter(|field| matches!(field.node.value, Value::Text(_)));
        let fields = self.fields(top.get("console").filter(|_| short.is_none()), &schema::CONSOLE);
        let address = short.or(fields.get("listen"));
        let tls = fields.get("tls").and_then(|field| self.console_tls(field));
        let tokens = self.tokens(&fields);
        let (listen, place) = match self.overrides.console {
            Some(flag) => (flag, Place::whole("--console")),
            None => (self.listener(address?, listeners)?, self.file.place.at(address?.line)),
        };
        let settings = ConsoleSettings { listen, tls, tokens };
        if !settings.is_local() && fields.get("tls").is_none() {
            let message = "a console that others can reach needs TLS; set `console.tls` to {cert: FILE, key: FILE}, or \
                           to `front` behind a program that ends TLS, or listen on 127.0.0.1";
            self.error_at(place.clone(), message);
        }
        if !settings.is_local() && fields.get("tokens").is_none_or(|field| field.is_empty_list()) {
            self.error_at(
                place,
                "a console that others can reach needs `console.tokens`; `outgate token NAME` makes one",
            );
        }
        Some(settings)
    }

    fn console_tls(&mut self, field: Field) -> Option<ConsoleTls> {
        if matches!(field.node.value, Value::Text(_)) {
            return self.value(Some(field), |text| match text.eq_ignore_ascii_case("front") {
                true => Ok(ConsoleTls::Front),
                false => Err("says nothing of TLS; write {cert: FILE, key: FILE}, or `front`".into()),
            });
        }
        let fields = self.fields(Some(field), &schema::CONSOLE_TLS);
        let [cert, key] = [("cert", "console.pem"), ("key", "console.key")].map(|(key, example)| {
            let field = self.required(field, &fields, key, example);
            self.path(field)
        });
        Some(ConsoleTls::Own { cert: cert?, key: key? })
    }

    fn tokens(&mut self, console: &Fields) -> Vec<NamedToken> {
        let mut tokens: Vec<NamedToken> = Vec::new();
        for item in self.items(console.get("tokens"), bounds::ITEMS) {
            // People paste the token where its hash should stand.
            let Some(token) = self.without_quoting(|loader| loader.token(item)) else { continue };
            if tokens.iter().any(|other| other.name == token.name || other.sha256 == token.sha256) {
                self.error(
                    item.line,
                    "an earlier token has the same name or hash; the log could not tell them apart",
                );
            }
            tokens.push(token);
        }
        tokens
    }

    fn token(&mut self, item: Field) -> Option<NamedToken> {
        let fields = self.fields(Some(item), &schema::TOKEN);
        let [name, role, sha256] = [("name", "on-call"), ("role", "operator"), ("sha256", "HASH")]
            .map(|(key, example)| self.required(item, &fields, key, example));
        let name = self.value(name, token_name);
        let role = self.value(role, |text| {
            clap::ValueEnum::from_str(text, true)
                .map_err(|_| "is not a role; write `operator` or `auditor`".into())
        });
        let sha256 = self.value(sha256, |text| match hex::decode(text) {
            Ok(hash) if hash.len() == 32 => Ok(hex::encode(hash)),
            _ => {
                Err("is not a token's SHA-256 in hex; `outgate token NAME` prints a token and its entry"
                    .into())
            }
        });
        Some(NamedToken { name: name?, role: role?, sha256: sha256? })
    }
}
