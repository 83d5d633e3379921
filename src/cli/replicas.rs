//! `outgate replicas`.

use hyper::Method;

use super::Outcome;
use super::control_args::{ControlArgs, NO_BODY};
use super::output::answer;
use crate::control::messages::{ReplicaList, ReplicaState};
use crate::report::format;
use crate::wire::text::printable;

pub fn run(control: &ControlArgs) -> Outcome {
    let list: ReplicaList = control.call(Method::GET, "/v1/replicas", NO_BODY)?;
    let agrees = |each: &ReplicaState| list.replicas.first().is_some_and(|asked| asked.agrees_with(each));
    let row = |each: &ReplicaState| {
        let difference = match list.replicas.first() {
            Some(asked) if asked.rules == each.rules && asked.has_other_tokens_than(each) => {
                " (differs) in the console's tokens"
            }
            _ if agrees(each) => "",
            _ => " (differs)",
        };
        let rules = format!("{}{difference}", each.rules);
        [&each.replica, &each.version, &rules, &each.connections.to_string(), &each.run]
            .map(|text| printable(text).into_owned())
    };
    control.print(&list, |list| {
        format::table(
            ["REPLICA", "VERSION", "POLICY", "CONNECTIONS", "OWN RUN"],
            list.replicas.iter().map(row),
        )
    })?;
    Ok(answer(list.replicas.iter().all(agrees)))
}
