//! The log of a run that another program disturbs.

use crate::job::*;
use crate::support::lab;

#[test]
#[ignore = "lab"]
fn a_run_whose_log_is_removed_or_truncated_does_not_succeed() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        for (run, mishap, verdict) in [("gone", "rm $LOG", 0), ("cut", ": > $LOG", 1)] {
            let script = "touch started; until test -e done; do sleep 0.02; done; rm done";
            let mut command = job.exec(&format!("{ALLOW} --run {run}"), script);
            command.stderr(std::fs::File::create(job.path("said")).unwrap());
            let mut child = job.start(command);
            job.outside(&format!("LOG=$XDG_STATE_HOME/outgate/{run}.jsonl; {mishap}; touch done")).success();

            assert_eq!(child.wait().unwrap().code(), Some(125));
            let said = job.read("said");
            assert!(said.contains("another program") && !said.contains("boundary held"), "{said}");
            job.outside(&format!("outgate log verify $XDG_STATE_HOME/outgate --run {run}")).exits(verdict);
        }
    });
}
