//! The credentials that a job's policy brokers.

use super::Job;
use crate::policy::inspect::Credential;

/// Those of every environment: the command must not get another environment's secret either.
pub fn all(job: &Job) -> impl Iterator<Item = &Credential> {
    let inspections = job.config.policy.environments.iter().flat_map(|environment| &environment.inspect);
    inspections.filter_map(|inspection| inspection.credential.as_ref())
}

/// Each variable of the job's own environment that holds a stand-in, and that stand-in.
pub fn stand_ins(job: &Job) -> impl Iterator<Item = (&str, &str)> {
    let inspections = job
        .config
        .policy
        .environment(&job.environment)
        .into_iter()
        .flat_map(|environment| &environment.inspect);
    let credentials = inspections.filter_map(|inspection| inspection.credential.as_ref());
    credentials.filter_map(|credential| Some((credential.variable.as_deref()?, credential.stand_in.as_str())))
}
