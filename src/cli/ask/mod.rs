//! `outgate ask`.

mod answer;
mod prompt;

use std::path::PathBuf;

use self::answer::{allow, deny, hints, outcome, target};
use super::Outcome;
use super::control_args::{ControlArgs, id};
use crate::control::messages::{Allow, QuestionList, QuestionState};
use crate::report::format;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// With a yes, also add the host to this list file
    #[arg(long, global = true, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open questions
    List,
    /// Say yes, for the rest of the run
    Allow {
        #[arg(value_parser = id)]
        id: String,
        /// Only for the requests that wait now, or else for the next one
        #[arg(long, conflicts_with = "ttl")]
        once: bool,
        /// Only for this long, such as 15m
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
        /// Let its tunnels carry any protocol, as for SSH
        #[arg(long)]
        raw: bool,
        /// Only for downloads, where a preset knows the host
        #[arg(long, conflicts_with = "raw")]
        downloads_only: bool,
        /// Why, for the run's log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Say no, for the rest of the run
    Deny {
        #[arg(value_parser = id)]
        id: String,
    },
}

pub fn run(Args { action, save, control }: Args) -> Outcome {
    let asker = |id: &str| {
        let has_it = |list: &QuestionList| list.requests.iter().any(|question| question.id == id);
        control.find(format_args!("the question {id}"), "/v1/questions", has_it)
    };
    match action {
        None => prompt::run(&control, save.as_deref()),
        Some(Action::List) => {
            let lists = control.gather::<QuestionList>("/v1/questions")?.into_iter();
            control
                .print(&QuestionList { requests: lists.flat_map(|(_, list)| list.requests).collect() }, table)
        }
        Some(Action::Allow { id, once, ttl, raw, downloads_only, reason }) => {
            let answered =
                allow(&asker(&id)?, &id, &Allow { once, ttl, raw, downloads_only, reason }, save.as_deref())?;
            control.print_confirmed(&answered, |answered| outcome(answered, once))
        }
        Some(Action::Deny { id }) => {
            control.print_confirmed(&deny(&asker(&id)?, &id)?, |answered| outcome(answered, false))
        }
    }
}

fn table(QuestionList { requests }: &QuestionList) -> String {
    if requests.is_empty() {
        return "no question is open".into();
    }
    let row = |each: &QuestionState| {
        [
            each.id.clone(),
            each.run.to_string(),
            target(each),
            each.waiting.to_string(),
            hints(each).join("; "),
        ]
    };
    format::table(["QUESTION", "RUN", "TARGET", "WAITING", "NOTES"], requests.iter().map(row))
}
