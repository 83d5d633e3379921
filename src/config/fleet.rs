//! The keys of a fleet: `store`, `proxy_protocol` and `kubernetes`.

use std::collections::HashSet;

use ipnet::IpNet;

use super::listeners::Listeners;
use super::loader::{Fields, Loader, absolute};
use super::store::StoreSettings;
use super::yaml::Value;
use super::{KubernetesSettings, Place, schema, values};
use crate::policy::{Environment, Pods};

/// Where Kubernetes puts a pod's own credentials.
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

impl Loader<'_> {
    pub fn store(&mut self, top: &Fields) -> Option<StoreSettings> {
        // People paste a password into the URL, or beside it.
        self.without_quoting(|loader| loader.unquoted_store(top))
    }

    fn unquoted_store(&mut self, top: &Fields) -> Option<StoreSettings> {
        let section = top.get("store");
        let short = section.filter(|field| matches!(field.node.value, Value::Text(_)));
        let fields = self.fields(section.filter(|_| short.is_none()), &schema::STORE);
        let password = fields.get("password").and_then(|field| self.password_source(field));
        let (url, place, folder) = match self.overrides.store.clone() {
            Some(flag) => (flag, Place::whole("--store"), Default::default()),
            None => {
                let example = "postgres://outgate@db/outgate";
                let field = short.or_else(|| self.required(section?, &fields, "url", example))?;
                (self.text(field)?.to_owned(), self.file.place.at(field.line), self.folder.clone())
            }
        };
        let report = |problem| self.error_at(place.clone(), format_args!("the store's URL {problem}"));
        let mut store = StoreSettings::parse(&url).map_err(report).ok()?;
        if store.has_password_in_url() {
            let warning = "others could read the password in this URL; give it under `store.password`, \
                           or in PGPASSWORD";
            self.warn_at(place, warning);
        }
        store.paths_mut().into_iter().for_each(|path| *path = absolute(&folder.join(&path)));
        Some(StoreSettings { password: password.or(store.password), ..store })
    }

    pub fn balancers(&mut self, top: &Fields) -> Vec<IpNet> {
        let Some(section) = top.get("proxy_protocol") else { return Vec::new() };
        let fields = self.fields(Some(section), &schema::PROXY_PROTOCOL);
        let from = self.required(section, &fields, "from", "[10.0.0.5]");
        self.list(from, |text| match values::network(text)? {
            everyone if everyone.prefix_len() == 0 => {
                Err("would let any client name its own address; list the balancers".into())
            }
            range => Ok(range),
        })
    }

    pub fn kubernetes(&mut self, top: &Fields, listeners: &mut Listeners) -> Option<KubernetesSettings> {
        let section = top.get("kubernetes")?;
        let fields = self.fields(Some(section), &schema::KUBERNETES);
        let listen = self.required(section, &fields, "listen", "0.0.0.0:8889");
        let own = |name: &str| std::path::Path::new(SERVICE_ACCOUNT).join(name);
        Some(KubernetesSettings {
            api: self.value(fields.get("api"), values::text),
            audience: self.value(fields.get("audience"), values::text).unwrap_or_else(|| "outgate".into()),
            ca: self.path(fields.get("ca")).unwrap_or_else(|| own("ca.crt")),
            token: self.path(fields.get("token")).unwrap_or_else(|| own("token")),
            listen: self.listener(listen?, listeners)?,
        })
    }

    /// A service account picks one environment, and needs a place to join.
    pub fn check_service_accounts(&mut self, top: &Fields, environments: &[Environment]) {
        let line = top.get("environments").map_or(0, |field| field.line);
        let mut seen = HashSet::new();
        for account in environments.iter().flat_map(|each| &each.pods).flat_map(|pods| &pods.service_accounts)
        {
            if !seen.insert(account) {
                self.error(
                    line,
                    format_args!("the service account {account} is listed twice; keep it in one environment"),
                );
            }
        }
        if !seen.is_empty() && top.get("kubernetes").is_none() {
            self.warn(line, "no pod can join; add `kubernetes: {listen: '0.0.0.0:8889'}` at the top level, as the chart does");
        }
    }

    /// Reads an environment's `kubernetes` section.
    pub fn pods(&mut self, environment: &Fields) -> Option<Pods> {
        let section = environment.get("kubernetes")?;
        let fields = self.fields(Some(section), &schema::PODS);
        let accounts = self.required(section, &fields, "service_accounts", "[NAMESPACE/NAME]");
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let service_accounts = self.list(accounts, |text| match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok(text.to_owned()),
            _ => Err("is not a service account; write NAMESPACE/NAME, as jobs/agent".into()),
        });
        Some(Pods { service_accounts, ttl: self.value(fields.get("ttl"), values::duration) })
    }
}
