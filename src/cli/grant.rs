//! `outgate grant`.

use hyper::Method;

use super::Outcome;
use super::control_args::{ControlArgs, NO_BODY, id};
use crate::control::messages::{AddGrant, Confirmed, GrantList, GrantState};
use crate::report::format;
use crate::wire::RunId;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let one run reach a host. No deny rule, address guard, inspection or budget gives way
    Add {
        /// A name, '*.domain' or an anchored regex, as for --allow
        rule: String,
        /// The run; `outgate run list` shows the live ones
        #[arg(long, value_name = "ID")]
        run: RunId,
        /// Why, for the run's log
        #[arg(long, value_name = "TEXT")]
        reason: String,
        /// When the grant ends and its tunnels are cut, such as 15m [default: with the run]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
        /// Let its tunnels carry any protocol, as for SSH. The rule needs a port
        #[arg(long)]
        raw: bool,
    },
    /// List the grants that hold
    List {
        /// Only this run's
        #[arg(long, value_name = "ID")]
        run: Option<RunId>,
    },
    /// Take a grant back, and cut its tunnels
    Revoke {
        #[arg(value_parser = id)]
        id: String,
    },
}

pub fn run(Args { action, control }: Args) -> Outcome {
    match action {
        Action::Add { rule, run, reason, ttl, raw } => {
            let proxy = control.of_run(&run)?;
            let request = AddGrant { run, rule, reason, ttl, raw };
            let granted: Confirmed<GrantState> = proxy.call(Method::POST, "/v1/grants", Some(&request))?;
            granted.reply.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
            control.print_confirmed(&granted, |grant: &GrantState| {
                format!(
                    "grant {}: {} may reach {} until {}",
                    grant.id,
                    grant.run,
                    printable(&grant.rule),
                    end(grant)
                )
            })
        }
        Action::List { run } => {
            let lists = control.gather::<GrantList>("/v1/grants")?.into_iter();
            let grants = lists.flat_map(|(_, list)| list.grants);
            let grants = grants.filter(|grant| run.as_ref().is_none_or(|run| grant.run == *run)).collect();
            control.print(&GrantList { grants }, table)
        }
        Action::Revoke { id } => {
            let has_it = |list: &GrantList| list.grants.iter().any(|grant| grant.id == id);
            let proxy = control.find(format_args!("the grant {id}"), "/v1/grants?used=true", has_it)?;
            let revoked: Confirmed<GrantState> =
                proxy.call(Method::DELETE, &format!("/v1/grants/{id}"), NO_BODY)?;
            control.print_confirmed(&revoked, |grant| {
                format!("grant {id} for {} is revoked", printable(&grant.rule))
            })
        }
    }
}

pub fn end(grant: &GrantState) -> String {
    grant.expires.map_or(if grant.once { "it is used" } else { "the run ends" }.into(), format::time)
}

fn table(GrantList { grants }: &GrantList) -> String {
    if grants.is_empty() {
        return "no grant holds".into();
    }
    let row = |grant: &GrantState| {
        let rule = format!(
            "{}{}",
            grant.rule,
            match (grant.raw, grant.downloads_only) {
                (true, _) => " (raw)",
                (_, true) => " (downloads only)",
                _ => "",
            }
        );
        [
            grant.id.clone(),
            grant.run.to_string(),
            rule,
            end(grant),
            grant.by.to_string(),
            grant.reason.clone(),
        ]
        .map(|cell| printable(&cell).into_owned())
    };
    format::table(["GRANT", "RUN", "RULE", "UNTIL", "BY", "REASON"], grants.iter().map(row))
}
